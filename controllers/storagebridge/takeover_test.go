package storagebridge_test

import (
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func oldNodePlugin() *appsv1.DaemonSet {
	labels := map[string]string{"app": "kubevirt-csi-driver"}
	return &appsv1.DaemonSet{ObjectMeta: inTenant("kubevirt-csi-node"), Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{
			Containers: []corev1.Container{{Name: "driver", Image: "example.com/kubevirt-csi"}},
			Volumes: []corev1.Volume{{Name: "plugin", VolumeSource: corev1.VolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/plugins/csi.kubevirt.io/"},
			}}},
		}},
	}}
}

func TestATakeoverNeedsTheOldInstallsLabelsAndItsPluginGone(t *testing.T) {
	f := setup(t)
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "old-1"}, Spec: corev1.PersistentVolumeSpec{
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: infrav1.CSIDriverName, VolumeHandle: "old-1"}},
	}}
	// No later apply can change this field.
	csiDriver := &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: infrav1.CSIDriverName}, Spec: storagev1.CSIDriverSpec{AttachRequired: new(false)}}
	f.tenant.Create(t, volume, csiDriver, oldNodePlugin())
	defer func() {
		f.Edit(f.tenant, volume, func() { volume.Finalizers = nil })
		f.Delete(f.tenant, volume)
	}()
	f.create()
	f.await(controllerReady, infrav1.ReasonTakeoverNeeded, "old-1")

	takeOver := func(value string) {
		f.edit(func(spec *infrav1.StorageBridgeSpec) {
			spec.Takeover = &infrav1.Takeover{Labels: map[string]string{"csi-driver/cluster": value}, VolumePrefix: "old"}
		})
	}
	takeOver("a,b=c")
	f.await(controllerReady, infrav1.ReasonInvalidTakeover, "spec.takeover.labels")
	takeOver("tenant")
	f.await(controllerReady, infrav1.ReasonOldDriverRunning, "kube-system/kubevirt-csi-node")
	f.Expect(f.Exists(f.Management, &appsv1.Deployment{ObjectMeta: f.Meta("c-berth-csi")})).To(BeFalse())

	f.Delete(f.tenant, oldNodePlugin())
	f.await(pluginReady, infrav1.ReasonRollingOut)
	f.Expect(f.controllerArgs()).To(ContainElements("--infra-cluster-labels=csi-driver/cluster=tenant", "--volume-prefix=old"))
	f.Expect(read(f, f.tenant, csiDriver).Spec.AttachRequired).To(HaveValue(BeTrue()))

	f.tenant.Create(t, oldNodePlugin())
	f.await(pluginReady, infrav1.ReasonOldDriverRunning)
}

func TestATenantThatWentBackToKubevirtCSIGetsNoSecondController(t *testing.T) {
	f := setup(t)
	f.tenant.Create(t, oldNodePlugin(), &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: infrav1.CSIDriverName, Labels: map[string]string{infrav1.BridgeLabel: "c"}}})
	f.create()
	f.await(controllerReady, infrav1.ReasonOldDriverRunning, "kube-system/kubevirt-csi-node")
	f.Expect(f.Exists(f.Management, &appsv1.Deployment{ObjectMeta: f.Meta("c-berth-csi")})).To(BeFalse())

	f.Delete(f.tenant, oldNodePlugin())
	f.await(controllerReady, infrav1.ReasonRollingOut)
}
