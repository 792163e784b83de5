package record

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record/claimmeta"
)

const (
	tenancyVersion = 1
	// maxVolumeSize bounds what is kept of a PersistentVolume, in bytes of JSON. A usual one takes 400.
	maxVolumeSize = 4 << 10
	// MaxTenancySize is more than any Tenancy takes, whatever a tenant writes.
	MaxTenancySize = claimmeta.MaxSize + maxVolumeSize + 4<<10
)

// Tenancy is what a tenant made of a bridged volume or snapshot. It is enough to restore the PersistentVolume and the claim
// elsewhere when the tenant and the management cluster are both gone. The manager writes it, and the CSI controller writes
// Volume, so that neither drops what a newer release of the other added.
type Tenancy struct {
	Version int     `json:"version"`
	Cluster Cluster `json:"cluster"`
	// Policy is the reclaim policy of a volume, or the deletion policy of a snapshot, as last seen. It is empty if never seen.
	Policy corev1.PersistentVolumeReclaimPolicy `json:"policy,omitempty"`
	Use    Use                                  `json:"use,omitempty"`
	// Volume and Claim are the last that were seen, and outlive them. A snapshot has neither.
	Volume *PersistentVolume `json:"volume,omitempty"`
	Claim  *Claim            `json:"claim,omitempty"`

	// Move is set while a relocation owns the record. Until then the tenant's objects are not recorded, and nothing is purged.
	Move *Move `json:"move,omitempty"`
	// ConfirmedFor is the deletionTimestamp of the Cluster, once Policy is known to have held at that time or later. Without
	// it, the tenant may have changed the policy while nobody watched.
	ConfirmedFor metav1.Time `json:"confirmedFor,omitzero"`
	// Kept says why the object outlived its cluster. It is empty while the cluster exists.
	Kept Kept `json:"kept,omitempty"`

	// Disposable lets the object be deleted with its namespace. It is an annotation of its own, for the guard to read.
	Disposable bool `json:"-"`
}

// Cluster names a tenant cluster.
type Cluster struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	ID        string `json:"id"`
}

// Use tells how the tenant holds a volume or a snapshot.
type Use string

// The values of Use.
const (
	// UseNone says that the tenant has no PersistentVolume or VolumeSnapshotContent for it.
	UseNone Use = ""
	// UseBound says that a claim has the volume, or that the tenant has the snapshot.
	UseBound Use = "Bound"
	// UseReleased says that the PersistentVolume exists, and no claim has it.
	UseReleased Use = "Released"
)

// Kept is a reason for outliving a cluster.
type Kept string

// The values of Kept.
const (
	KeptByPolicy  Kept = "Retain"
	KeptByBridge  Kept = "BridgeKeepsAll"
	KeptAsSource  Kept = "SourceOfKept"
	KeptAsUnknown Kept = "PolicyUnknown"
	KeptInUse     Kept = "ListedByVM"
)

// PersistentVolume is what a tenant needs in order to use a volume as before.
type PersistentVolume struct {
	Name string `json:"name"`
	// Class is the tenant's StorageClass.
	Class       string                              `json:"class,omitempty"`
	Size        int64                               `json:"size"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	VolumeMode  corev1.PersistentVolumeMode         `json:"volumeMode"`

	Serial       string                     `json:"serial,omitempty"`
	Bus          string                     `json:"bus,omitempty"`
	FSType       string                     `json:"fsType,omitempty"`
	ReadOnly     bool                       `json:"readOnly,omitempty"`
	MountOptions []string                   `json:"mountOptions,omitempty"`
	NodeAffinity *corev1.VolumeNodeAffinity `json:"nodeAffinity,omitempty"`
	// Incomplete says that the fields from Serial on were too large to keep, so that the volume cannot be restored from this.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Claim is a tenant's claim.
type Claim struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Request is in bytes. An application that applies its claim again may not ask for less than the restored one does.
	Request int64 `json:"request"`
	// Class and AccessModes may differ from the volume's, and an application cannot change them either.
	Class       *string                             `json:"class,omitempty"`
	AccessModes []corev1.PersistentVolumeAccessMode `json:"accessModes"`
	claimmeta.Metadata
}

// Move is a relocation under way.
type Move struct {
	// Request is the name of the VolumeRelocation, in the namespace of both clusters.
	Request string  `json:"request"`
	From    Cluster `json:"from"`
	// To is the ID of the target, once the volume counts against its limits.
	To string `json:"to,omitempty"`
}

// Handle returns the infra volume behind a tenant's PersistentVolume, or "" if that is another driver's.
func Handle(pv *corev1.PersistentVolume) string {
	if csi := pv.Spec.CSI; csi != nil && csi.Driver == infrav1.CSIDriverName {
		return csi.VolumeHandle
	}
	return ""
}

// PersistentVolumeOf describes one of the CSI driver's PersistentVolumes.
func PersistentVolumeOf(pv *corev1.PersistentVolume) *PersistentVolume {
	bare := PersistentVolume{
		Name: pv.Name, Class: pv.Spec.StorageClassName, Size: pv.Spec.Capacity.Storage().Value(), AccessModes: distinct(pv.Spec.AccessModes),
		VolumeMode: ptr.Deref(pv.Spec.VolumeMode, corev1.PersistentVolumeFilesystem),
	}
	whole, csi := bare, pv.Spec.CSI
	whole.Serial, whole.Bus, whole.FSType, whole.ReadOnly = csi.VolumeAttributes["serial"], csi.VolumeAttributes["bus"], csi.FSType, csi.ReadOnly
	whole.MountOptions, whole.NodeAffinity = slices.Clone(pv.Spec.MountOptions), pv.Spec.NodeAffinity.DeepCopy()
	if text, err := json.Marshal(whole); err != nil || len(text) > maxVolumeSize {
		bare.Incomplete = true
		return &bare
	}
	return &whole
}

// ClaimOf describes a claim.
func ClaimOf(claim *corev1.PersistentVolumeClaim) *Claim {
	c := &Claim{
		Namespace: claim.Namespace, Name: claim.Name, Request: claim.Spec.Resources.Requests.Storage().Value(),
		AccessModes: distinct(claim.Spec.AccessModes), Metadata: claimmeta.Capture(claim),
	}
	if class := claim.Spec.StorageClassName; class != nil {
		c.Class = new(*class)
	}
	return c
}

// distinct keeps the order, which is part of a claim's immutable spec.
func distinct(modes []corev1.PersistentVolumeAccessMode) (once []corev1.PersistentVolumeAccessMode) {
	for _, mode := range modes {
		if !slices.Contains(once, mode) {
			once = append(once, mode)
		}
	}
	return once
}

// ReadTenancy returns the record of a DataVolume or a snapshot, or nil if it has none yet.
func ReadTenancy(obj metav1.Object) (*Tenancy, error) {
	t, err := read[Tenancy](obj, infrav1.TenancyAnnotation, tenancyVersion)
	if t == nil {
		return nil, err
	}
	// An offset can push a time beyond the years that can be written back.
	if _, err := t.ConfirmedFor.UTC().MarshalText(); err != nil {
		return nil, fmt.Errorf("annotation %s of %s: confirmedFor: %w", infrav1.TenancyAnnotation, obj.GetName(), err)
	}
	t.Disposable = obj.GetAnnotations()[infrav1.DisposableAnnotation] != ""
	return t, nil
}

// Write stores the record on a DataVolume or a snapshot.
func (t Tenancy) Write(obj metav1.Object) {
	t.Version = tenancyVersion
	write(obj, infrav1.TenancyAnnotation, t)
	delete(obj.GetAnnotations(), infrav1.DisposableAnnotation)
	if t.Disposable && t.Move == nil && t.Kept == "" {
		obj.GetAnnotations()[infrav1.DisposableAnnotation] = "true"
	}
}
