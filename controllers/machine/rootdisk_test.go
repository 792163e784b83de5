package machine_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func TestWhatOnlyEventsTellOfARootDiskShowsWhileItHolds(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.infra, "any"))
	f.create()
	f.awaitVM()
	name := f.vm.Spec.DataVolumeTemplates[0].Name
	claim := func(name string) *corev1.PersistentVolumeClaim {
		made := &corev1.PersistentVolumeClaim{ObjectMeta: f.Meta(name), Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		}}
		f.infra.Create(t, made)
		return made
	}
	refuse := func(told *corev1.PersistentVolumeClaim, reason, refused string) {
		f.infra.Create(t, &corev1.Event{
			ObjectMeta: f.Meta(refused), Type: corev1.EventTypeWarning, Reason: reason,
			Message:        `persistentvolumeclaims "` + refused + `" is forbidden: exceeded quota: storage`,
			InvolvedObject: corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: f.Namespace, Name: told.Name, UID: told.UID},
		})
	}
	root := claim(name)
	dv := &cdiv1.DataVolume{ObjectMeta: f.Meta(name)}
	f.infra.Create(t, dv)
	f.Edit(f.infra, dv, func() { dv.Status = cdiv1.DataVolumeStatus{Phase: cdiv1.ImportScheduled, ClaimName: name} })
	prime := "prime-" + string(root.UID)

	refuse(root, "ErrCreatingPVCPrime", prime)
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVPending, name, prime, "exceeded quota: storage")
	refuse(claim(prime), "ErrExceededQuota", prime+"-scratch")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVPending, prime+"-scratch")
	claim(prime + "-scratch")
	f.await(infrav1.VMProvisionedCondition, infrav1.ReasonDVNotReady, "ImportScheduled")
}
