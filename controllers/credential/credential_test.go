package credential_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/credential"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

const move = clusterctlv1.ClusterctlMoveLabel

var env controllertest.Env

func TestMain(m *testing.M) { env.Run(m, controllertest.Clusters{}, credential.Setup) }

type fixture struct {
	*controllertest.Fixture
	secret *corev1.Secret
}

func setup(t *testing.T) *fixture {
	f := &fixture{Fixture: env.Fixture(t)}
	f.secret = &corev1.Secret{ObjectMeta: f.Meta("infra")}
	return f
}

// machine creates one that has reached its infra cluster through the Secret.
func (f *fixture) machine(namespace string) *infrav1.KubevirtMachine {
	machine := &infrav1.KubevirtMachine{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "m-"}, Spec: controllertest.MachineSpec()}
	machine.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: f.Namespace, Name: f.secret.Name}
	record.Infra{Server: "https://infra.invalid"}.Write(machine)
	f.Management.Create(f.T, machine)
	return machine
}

func (f *fixture) read() (*corev1.Secret, error) {
	return controllertest.Read(f.Fixture, f.Management, f.secret)()
}

func (f *fixture) share(with string) {
	f.Edit(f.Management, f.secret, func() { metav1.SetMetaDataAnnotation(&f.secret.ObjectMeta, infrav1.SharedWithAnnotation, with) })
}

func beHeld() OmegaMatcher { return HaveField("Finalizers", ConsistOf(infrav1.VolumesFinalizer)) }

func TestEveryUserHoldsTheSecretAndTheLastReleasesIt(t *testing.T) {
	f := setup(t)
	machine := f.machine(f.Namespace)
	cluster := &infrav1.KubevirtCluster{ObjectMeta: f.Meta("c"), Spec: infrav1.KubevirtClusterSpec{InfraClusterSecretRef: &corev1.ObjectReference{Name: "infra"}}}
	record.Infra{Server: "https://infra.invalid"}.Write(cluster)
	bridge := &infrav1.StorageBridge{ObjectMeta: f.Meta("c"), Spec: infrav1.StorageBridgeSpec{ClusterName: "c"}}
	record.Account{Credential: "infra"}.Write(bridge)
	f.Management.Create(t, cluster, bridge, f.secret)
	f.Eventually(f.read).Should(beHeld())

	f.Delete(f.Management, f.secret)
	for _, user := range []client.Object{cluster, bridge} {
		f.Delete(f.Management, user)
		f.Consistently(f.read).Should(beHeld())
	}
	f.Edit(f.Management, machine, func() { machine.Spec.InfraClusterSecretRef.Name = "renamed" })
	f.AwaitGone(f.Management, f.secret)
}

func TestAnotherNamespaceHoldsItOnlyAfterAGrantAndThenUntilItIsDone(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.secret)
	team := f.Management.Namespace(t)
	machine := f.machine(team)
	f.Consistently(f.read).Should(And(Not(beHeld()), HaveField("Labels", BeEmpty())))

	f.share("other, test-*")
	f.Eventually(f.read).Should(And(beHeld(), HaveField("Annotations", HaveKeyWithValue(infrav1.UsedByAnnotation, team))))
	f.share("")
	f.Consistently(f.read).Should(beHeld())

	f.Delete(f.Management, machine)
	f.Eventually(f.read).Should(And(Not(beHeld()), HaveField("Labels", BeEmpty()), HaveField("Annotations", Not(HaveKey(infrav1.UsedByAnnotation)))))
}

func TestOnlyACredentialThatNoOtherNamespaceMayUseIsMarkedToMove(t *testing.T) {
	f := setup(t)
	f.Management.Create(t, f.secret)
	f.machine(f.Namespace)
	f.Eventually(f.read).Should(And(HaveField("Labels", HaveKey(move)), HaveField("OwnerReferences", BeEmpty())))

	f.share("other")
	f.Eventually(f.read).ShouldNot(HaveField("Labels", HaveKey(move)))
	f.Edit(f.Management, f.secret, func() { f.secret.Labels[move] = "" })
	f.Consistently(f.read).Should(HaveField("Labels", HaveKey(move)), "the operator's own mark stays")
}
