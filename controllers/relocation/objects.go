package relocation

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record/claimmeta"
)

// size counts an expansion that the source's PersistentVolume did not live to show.
func (m *move) size() int64 { return max(m.volume.Size, m.volume.Tenancy.Volume.Size) }

// request is what the application asked for, which it will ask for again.
func (m *move) request() int64 {
	if claim := m.volume.Tenancy.Claim; claim != nil && claim.Request > 0 {
		return min(claim.Request, m.size())
	}
	return m.size()
}

func storage(size int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(size, resource.BinarySI)}
}

// newVolume is reserved for the claim, and retained until that is Bound.
func (o *targetObjects) newVolume(m *move) *corev1.PersistentVolume {
	recorded := m.volume.Tenancy.Volume
	claimRef := &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: m.Claim.Namespace, Name: m.Claim.Name}
	if o.claim != nil {
		claimRef.UID = o.claim.UID
	}
	return &corev1.PersistentVolume{
		// Without this mark, the provisioner would not delete the volume with its claim.
		ObjectMeta: metav1.ObjectMeta{Name: o.pvName, Annotations: map[string]string{storagehelpers.AnnDynamicallyProvisioned: infrav1.CSIDriverName}},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef:                      claimRef,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
			StorageClassName:              o.class,
			Capacity:                      storage(m.size()),
			AccessModes:                   recorded.AccessModes,
			VolumeMode:                    &recorded.VolumeMode,
			MountOptions:                  recorded.MountOptions,
			NodeAffinity:                  recorded.NodeAffinity,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
				Driver: infrav1.CSIDriverName, VolumeHandle: m.Volume, FSType: recorded.FSType, ReadOnly: recorded.ReadOnly,
				VolumeAttributes: map[string]string{
					driver.SerialKey: cmp.Or(recorded.Serial, m.volume.Serial()), driver.BusKey: cmp.Or(recorded.Bus, driver.BusSCSI),
				},
			}},
		},
	}
}

func (p *pass) newClaim(m *move) *corev1.PersistentVolumeClaim {
	tenancy, carried := m.volume.Tenancy, p.metadataOf(m)
	modes := tenancy.Volume.AccessModes
	if tenancy.Claim != nil {
		modes = tenancy.Claim.AccessModes
	}
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.Claim.Namespace, Name: m.Claim.Name, Labels: carried.Labels, Annotations: carried.Annotations},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName:       m.objects.pvName,
			StorageClassName: new(m.objects.class),
			AccessModes:      modes,
			VolumeMode:       new(tenancy.Volume.VolumeMode),
			Resources:        corev1.VolumeResourceRequirements{Requests: storage(m.request())},
		},
	}
}

func (p *pass) metadataOf(m *move) claimmeta.Restored {
	var recorded claimmeta.Metadata
	if claim := m.volume.Tenancy.Claim; claim != nil {
		recorded = claim.Metadata
	}
	return p.rules.Restore(recorded, m.renamed())
}

func newNamespace(m *move) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.Claim.Namespace}}
}
