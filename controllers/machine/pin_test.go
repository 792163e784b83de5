package machine_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

func (f *fixture) editCredential(key string, value []byte) {
	secret := &corev1.Secret{ObjectMeta: f.Meta("infra")}
	f.Edit(f.Management, secret, func() { secret.Data[key] = value })
}

// sibling creates another machine in the cluster.
func (f *fixture) sibling() *infrav1.KubevirtMachine { return f.addSibling("sibling") }

func (f *fixture) addSibling(name string, classes ...string) *infrav1.KubevirtMachine {
	owner := &clusterv1.Machine{ObjectMeta: f.Meta(f.Unique(name)), Spec: f.owner.Spec}
	owner.Spec.InfrastructureRef.Name = owner.Name
	f.Management.Create(f.T, owner)
	machine := &infrav1.KubevirtMachine{ObjectMeta: f.Meta(owner.Name), Spec: controllertest.MachineSpec(classes...)}
	machine.Labels = map[string]string{clusterv1.ClusterNameLabel: owner.Spec.ClusterName}
	f.Own(owner, machine)
	f.Management.Create(f.T, machine)
	return machine
}

func TestACredentialForAnotherClusterMakesNothingAndReleasesNothing(t *testing.T) {
	for name, kubeconfig := range map[string]func(*fixture) []byte{
		"known by its UID":     func(f *fixture) []byte { return f.Infra.Kubeconfig },
		"known by its address": func(f *fixture) []byte { return f.Infra.User(f.T, testenv.CAPKRules...).Kubeconfig },
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.useExternalInfra(kubeconfig(f))
			f.create()
			f.boot()

			f.editCredential("kubeconfig", f.Management.Kubeconfig)
			f.await(infrav1.InfraReachableCondition, infrav1.ReasonInfraChanged, strings.TrimSuffix(f.Infra.Config.Host, "/"))
			f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
			sibling := f.sibling()
			f.Await(sibling, clusterv1.ReadyCondition, infrav1.ReasonInfraChanged, "Cluster c")
			f.Delete(f.Management, f.machine)
			f.await(clusterv1.ReadyCondition, infrav1.ReasonInfraChanged)

			// Another user of the right cluster, as after a rotation.
			f.editCredential("kubeconfig", f.Infra.User(t, testenv.CAPKRules...).Kubeconfig)
			f.AwaitGone(f.Management, f.machine)
			f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())
			f.Await(sibling, clusterv1.ReadyCondition, infrav1.ReasonVMNotReady)
		})
	}
}

func TestACredentialForAnotherNamespaceMakesNothing(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.Kubeconfig)
	f.create()
	f.boot()
	f.editCredential("namespace", []byte("default"))
	// The manager has seen the Secret once it has seen a later change to it.
	f.editCredential("kubeconfig", nil)
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonCredentialInvalid)
	f.editCredential("kubeconfig", f.Infra.Kubeconfig)

	sibling := f.sibling()
	f.Await(sibling, clusterv1.ReadyCondition, infrav1.ReasonInfraChanged, f.vm.Namespace)
	f.await(infrav1.InfraReachableCondition, infrav1.ReasonConnected)

	f.editCredential("namespace", []byte(f.vm.Namespace))
	f.Await(sibling, clusterv1.ReadyCondition, infrav1.ReasonVMNotReady)
}

func TestATenantKubeconfigThatReadsAFileIsRefused(t *testing.T) {
	f := setup(t)
	config, err := clientcmd.Load(f.Tenant.Kubeconfig)
	f.Expect(err).NotTo(HaveOccurred())
	config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo].TokenFile = t.TempDir() + "/token"
	f.tenantKubeconfig, err = clientcmd.Write(*config)
	f.Expect(err).NotTo(HaveOccurred())
	f.create()
	f.Eventually(f.Events).Should(ContainElement(And(HaveField("Regarding.Name", "c-kubeconfig"), HaveField("Note", ContainSubstring("tokenFile")))))
	f.await(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonWaitingForTenant)
}
