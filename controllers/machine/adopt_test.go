package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/testenv"
)

// asCAPKLeftIt stores a VM on a class of two zones, whose disk was made in the given ones.
func (f *fixture) asCAPKLeftIt(zones ...string) {
	class, disk := f.Class(f.infra, "wide", "a", "b"), f.machine.Name+"-disk0"
	f.disks(class)
	f.machine.Spec.ProviderID, f.machine.Finalizers = "kubevirt://"+f.machine.Name, []string{infrav1.MachineFinalizer}
	f.secret.Name, f.secret.Type = "bootstrap-userdata", clusterv1.ClusterSecretType

	f.vm.Labels = map[string]string{
		clusterv1.ClusterNameLabel: "c", infrav1.MachineNameLabel: f.machine.Name, infrav1.MachineNamespaceLabel: f.Namespace,
	}
	f.vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: f.vm.Labels}}
	f.vm.Spec.Template.Spec.Volumes = []kubevirtv1.Volume{
		{Name: "disk0", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: disk}}},
		{Name: "tenant", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: "pvc-1", Hotpluggable: true}}},
		{Name: "cloudinitvolume", VolumeSource: kubevirtv1.VolumeSource{CloudInitConfigDrive: &kubevirtv1.CloudInitConfigDriveSource{
			UserDataSecretRef: &corev1.LocalObjectReference{Name: f.secret.Name},
		}}},
	}

	size, modes := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: disk}, Spec: corev1.PersistentVolumeSpec{
		Capacity: size, AccessModes: modes,
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "ebs.csi.aws.com", VolumeHandle: disk}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: zones}},
		}}}},
	}}
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: f.vm.Namespace, Name: disk}, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}, StorageClassName: &class, VolumeName: disk,
	}}
	f.infra.Create(f.T, f.secret, volume, claim, f.vm)
}

func TestAnAdoptedMachineGetsOnlyTheLabelsThatItsDisksGuarantee(t *testing.T) {
	for want, zones := range map[string][]string{"b": {"b"}, "": {"a", "b"}} {
		t.Run("zone="+want, func(t *testing.T) {
			f := setup(t)
			f.asCAPKLeftIt(zones...)
			before := f.vm.DeepCopy()
			f.node.Labels = map[string]string{corev1.LabelTopologyRegion: "theirs"}
			f.create()
			f.boot()
			f.join()
			f.awaitVM()

			f.Expect(f.vm).To(And(HaveField("UID", before.UID), HaveField("Spec", Equal(before.Spec)), HaveField("Labels", HaveKey(infrav1.ClusterID))))
			f.Expect([]string{f.vm.Labels[corev1.LabelTopologyZone], f.node.Labels[corev1.LabelTopologyZone], f.machine.Status.FailureDomain}).To(HaveEach(want))
			f.Expect(f.node.Labels).To(HaveKeyWithValue(corev1.LabelTopologyRegion, "theirs"))
			f.Expect(controllertest.Read(f.Fixture, f.infra, f.secret)()).To(HaveField("OwnerReferences", ConsistOf(HaveField("UID", f.vm.UID))))
		})
	}
}

func TestAnAdoptedMachineGetsItsLabelsOnceItsDisksCanBeRead(t *testing.T) {
	f := setup(t)
	f.useExternalInfra(f.Infra.User(t, testenv.CAPKRules...).Kubeconfig)
	f.asCAPKLeftIt("b")
	f.create()
	f.boot()
	f.join()
	f.await(infrav1.TopologyResolvedCondition, infrav1.ReasonPermissionDenied, "persistentvolumeclaims")
	f.Expect(f.node.Labels).To(BeEmpty())

	f.editCredential("kubeconfig", f.Infra.Kubeconfig)
	f.Eventually(controllertest.Read(f.Fixture, f.Tenant, f.node)).Should(HaveField("Labels", HaveKeyWithValue(corev1.LabelTopologyZone, "b")))
}

func TestCAPKsTerminalLabelFailsAMachine(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	for kind, obj := range map[string]client.Object{"VirtualMachine ": f.vm, "VirtualMachineInstance ": f.vmi} {
		f.Edit(f.infra, obj, func() { obj.GetLabels()[infrav1.TerminalLabel] = "true" })
		f.await(clusterv1.ReadyCondition, infrav1.ReasonVMFailed, kind, infrav1.TerminalLabel)
		f.Edit(f.infra, obj, func() { delete(obj.GetLabels(), infrav1.TerminalLabel) })
		f.await(clusterv1.ReadyCondition, clusterv1.ReadyReason)
	}
}
