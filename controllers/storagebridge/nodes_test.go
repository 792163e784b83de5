package storagebridge_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

func node(name string) *corev1.Node { return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}} }

func (f *fixture) recordOf(name string) func() (*record.Node, error) {
	return func() (*record.Node, error) { return record.ReadNode(read(f, f.tenant, node(name))) }
}

// foreignVM returns a VM as another provider makes it. Its zone label is no promise.
func (f *fixture) foreignVM(name, cluster string, volumes ...kubevirtv1.Volume) *kubevirtv1.VirtualMachine {
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: f.Meta(name)}
	vm.Labels = map[string]string{clusterv1.ClusterNameLabel: cluster, corev1.LabelTopologyZone: "x"}
	vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: vm.Labels}, Spec: kubevirtv1.VirtualMachineInstanceSpec{Volumes: volumes},
	}
	return vm
}

// disk creates a claim that is bound to a volume in the zone, or to one with no affinity although its class names a zone.
func (f *fixture) disk(name, zone string, hotplugged bool) kubevirtv1.Volume {
	volume := controllertest.Volume(f.Unique(name), corev1.ReadWriteOnce)
	if zone != "" {
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
		}}}}
	}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: f.Meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		VolumeName: volume.Name, StorageClassName: new("in-a"), AccessModes: volume.Spec.AccessModes,
		Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
	}}
	f.infra.Create(f.T, volume, claim)
	f.Edit(f.infra, claim, func() { claim.Status.Phase = corev1.ClaimBound })
	return controllertest.ClaimVolume(name, hotplugged)
}

func TestAnotherProvidersNodeLearnsItsVMAndOnlyACertainZone(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("in-a", remote, "a"))
	f.infra.Create(t, f.foreignVM("pinned", "c", f.disk("root", "a", false)), f.foreignVM("free", "c", f.disk("free", "", false), f.disk("data", "a", true)))
	renamed := node("pinned.example.com")
	renamed.Spec.ProviderID = "kubevirt://pinned"
	f.tenant.Create(t, renamed, node("free"))
	f.create()

	f.Eventually(f.recordOf(renamed.Name)).Should(Equal(&record.Node{Version: 1, VM: f.Namespace + "/pinned", Zone: "a"}))
	f.Eventually(f.recordOf("free")).Should(Equal(&record.Node{Version: 1, VM: f.Namespace + "/free"}))
}

func TestANodeGetsNoRecordOfAnotherClustersVMOrInPlaceOfTheMachineController(t *testing.T) {
	f := setup(t)
	machine := &infrav1.KubevirtMachine{ObjectMeta: f.Meta("berths")}
	machine.Labels, machine.Annotations = map[string]string{clusterv1.ClusterNameLabel: "c"}, map[string]string{infrav1.InfraNamespaceAnnotation: f.Namespace}
	f.infra.Create(t, f.foreignVM("neighbours", "other"), f.foreignVM("berths", "c"), machine)
	f.tenant.Create(t, node("neighbours"), node("berths"))
	f.create()

	f.await(pluginReady, infrav1.ReasonVMNotFound, "Node neighbours")
	f.Expect(f.recordOf("neighbours")()).To(BeNil())
	f.Expect(f.recordOf("berths")()).To(BeNil())

	vm := f.foreignVM("neighbours", "")
	f.Edit(f.infra, vm, func() { vm.Labels[clusterv1.ClusterNameLabel] = "c" })
	f.await(pluginReady, infrav1.ReasonRollingOut)
}

func TestTheDriverGoesWhereTheMachinesAreAndStaysThere(t *testing.T) {
	f := setup(t)
	f.infraCluster.Spec.InfraClusterSecretRef = f.Credential("admin", f.infra.Kubeconfig, f.Namespace)
	machine := &infrav1.KubevirtMachine{ObjectMeta: f.Meta("worker")}
	machine.Labels = map[string]string{clusterv1.ClusterNameLabel: "c"}
	machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace = f.infra.Namespace(t)
	f.Management.Create(t, machine)
	f.create()
	there := ContainElement("--infra-cluster-namespace=" + machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace)
	f.Expect(f.controllerArgs()).To(there)

	f.Delete(f.Management, machine)
	stray := node("stray")
	record.Node{VM: f.Namespace + "/stray"}.Write(stray)
	f.tenant.Create(t, stray)
	f.await(pluginReady, infrav1.ReasonNamespaceMismatch, "Node stray")
	f.Expect(f.controllerArgs()).To(there)
}

func TestAClassThatNoWorkerCanUseIsWarnedOf(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("anywhere", remote), class("in-a", zonal, "a"), class("in-b", zonal, "b"))
	join := func(name, zone string, labels map[string]string) {
		n := node(name)
		n.Labels = labels
		record.Node{VM: f.Namespace + "/" + name, Zone: zone}.Write(n)
		f.tenant.Create(t, n)
	}
	join("worker-a", "a", nil)
	join("worker", "", nil)
	join("control-b", "b", map[string]string{"node-role.kubernetes.io/control-plane": ""})
	f.create()
	f.await(infrav1.ClassesUsableCondition, infrav1.ReasonNoWorkerInZone, "the class in-b (b),", "failureDomain")

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Exclude = []infrav1.ClassPattern{"in-b"} })
	f.await(infrav1.ClassesUsableCondition, infrav1.ReasonUsable)
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Exclude = nil })
	f.await(infrav1.ClassesUsableCondition, infrav1.ReasonNoWorkerInZone)
	join("worker-b", "b", nil)
	f.await(infrav1.ClassesUsableCondition, infrav1.ReasonUsable)
}
