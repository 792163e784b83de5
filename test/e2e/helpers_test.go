package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
)

const (
	regionKey = corev1.LabelTopologyRegion
	zoneKey   = corev1.LabelTopologyZone
)

func must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// hostedCluster makes a quick tenant, and deletes it when the spec or the ordered container ends.
func hostedCluster(ctx context.Context, spec lab.ClusterSpec) *lab.Cluster {
	GinkgoHelper()
	cluster := must(theLab.CreateHostedCluster(ctx, spec))
	DeferCleanup(cluster.Delete)
	return cluster
}

// externalCluster is a hostedCluster whose VMs are in a namespace of the external infra cluster.
func externalCluster(ctx context.Context, name string) *lab.Cluster {
	GinkgoHelper()
	Expect(theLab.IssueCredential(ctx, *externalCredential(name), "manager")).To(Succeed())
	return hostedCluster(ctx, lab.ClusterSpec{Name: name, Credential: externalCredential(name)})
}

// capkExternalCluster has a credential that was made for CAPK, and not by `berth credentials`.
func capkExternalCluster(ctx context.Context, name string) *lab.Cluster {
	GinkgoHelper()
	Expect(theLab.AddCredential(ctx, *externalCredential(name), lab.CAPKPermissions())).To(Succeed())
	return hostedCluster(ctx, lab.ClusterSpec{Name: name, Credential: externalCredential(name)})
}

func externalCredential(cluster string) *lab.Credential {
	return &lab.Credential{Infra: external(), Namespace: cluster + "-vms", Secret: client.ObjectKey{Namespace: cluster, Name: "infra"}}
}

// create creates an object, and deletes it when the spec or the ordered container ends.
func create(ctx context.Context, c client.Client, obj client.Object) {
	GinkgoHelper()
	Expect(c.Create(ctx, obj)).To(Succeed())
	DeferCleanup(remove, c, obj)
}

// remove deletes an object. The guard of a namespace goes by the API server's watch, which may still hold a volume that was just deleted.
func remove(ctx context.Context, c client.Client, obj client.Object) {
	GinkgoHelper()
	Eventually(ctx, func() error { return client.IgnoreNotFound(c.Delete(ctx, obj)) }).Should(Succeed())
}

// edit patches an object with what change does to it.
func edit[T client.Object](ctx context.Context, c client.Client, obj T, change func(T)) {
	GinkgoHelper()
	base := client.MergeFrom(obj.DeepCopyObject().(T))
	change(obj)
	Expect(c.Patch(ctx, obj, base)).To(Succeed())
}

// reread is for Eventually: it returns a function that reads the object again.
func reread[T client.Object](c client.Reader, obj T) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) {
		fresh := obj.DeepCopyObject().(T)
		return fresh, c.Get(ctx, client.ObjectKeyFromObject(obj), fresh)
	}
}

// lookUp is for Eventually: it returns a function that tells only whether the object could be read.
func lookUp(c client.Reader, obj client.Object) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := reread(c, obj)(ctx)
		return err
	}
}

func kubevirtMachine(cluster *lab.Cluster, name string) func(context.Context) (*infrav1.KubevirtMachine, error) {
	return reread(management, &infrav1.KubevirtMachine{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name}})
}

func beNotFound() types.GomegaMatcher { return MatchError(apierrors.IsNotFound, "NotFound") }

// haveCondition matches an object with that condition, whose message has all the words.
func haveCondition(kind string, status metav1.ConditionStatus, reason string, words ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Status", status), HaveField("Reason", reason)}
	for _, word := range words {
		matchers = append(matchers, HaveField("Message", ContainSubstring(word)))
	}
	return WithTransform(func(obj conditions.Getter) *metav1.Condition { return conditions.Get(obj, kind) }, HaveValue(And(matchers...)))
}

// expectPlacement checks a machine's region and zone wherever they show, and that they are true of its host.
// An empty value must be absent.
func expectPlacement(m lab.Machine, region, zone string) {
	GinkgoHelper()
	Expect(m.Node.Spec.ProviderID).To(Equal("kubevirt://" + m.VM.Name))
	Expect(m.KubevirtMachine.Status.FailureDomain).To(Equal(zone))
	Expect(m.Status.FailureDomain).To(Equal(zone))
	for key, value := range map[string]string{regionKey: region, zoneKey: zone} {
		label := Not(HaveKey(key))
		if value != "" {
			label = HaveKeyWithValue(key, value)
			Expect(m.Host.Labels).To(label, "host of %s", m.Name)
		}
		Expect(m.VM.Labels).To(label, "VM of %s", m.Name)
		Expect(m.VMI.Labels).To(label, "VMI of %s", m.Name)
		Expect(m.Node.Labels).To(label, "Node of %s", m.Name)
	}
}

func beAvailable() OmegaMatcher {
	return haveCondition(clusterv1.AvailableCondition, metav1.ConditionTrue, clusterv1.ClusterAvailableReason)
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func listIn[T any, List interface {
	*T
	client.ObjectList
}](ctx context.Context, c client.Reader, namespace string) List {
	GinkgoHelper()
	list := List(new(T))
	Expect(c.List(ctx, list, client.InNamespace(namespace))).To(Succeed())
	return list
}

func on(classes ...string) lab.Worker { return lab.Worker{Classes: classes} }

func selecting(key, value string) func(*kubevirtv1.VirtualMachineSpec) {
	return func(vm *kubevirtv1.VirtualMachineSpec) { vm.Template.Spec.NodeSelector = map[string]string{key: value} }
}
