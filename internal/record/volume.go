package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const volumeVersion = 1

// Volume is what a tenant was told about a bridged volume. A snapshot's record has only Size, Class, ClaimSize, Share and Layout.
type Volume struct {
	Version int `json:"version"`
	// Size is in bytes, without the filesystem overhead that the infra claim adds.
	Size int64 `json:"size"`
	// Assured is the size that the disk was made to have. It is 0 for a copy that is as large as its source, and no larger.
	Assured int64 `json:"assured,omitempty"`
	// Class and ClaimSize are those of the infra claim that a snapshot was taken of.
	Class     string `json:"class,omitempty"`
	ClaimSize int64  `json:"claimSize,omitempty"`
	// Zones are where the tenant may use the volume. It is empty if the tenant was given no limit.
	Zones []string `json:"zones,omitempty"`
	// Places take the place of Zones where the tenant was told regions too.
	Places []infrav1.Place `json:"places,omitempty"`
	// Anywhere says that every host can reach the volume.
	Anywhere bool `json:"anywhere,omitempty"`
	// Open says that the tenant was given no limit because only the first attachment tells where the volume is.
	Open bool `json:"open,omitempty"`
	// Provisional says that the tenant has not been given the volume yet, so that it holds nothing of value.
	Provisional bool `json:"provisional,omitempty"`
	// Reserved is the size that an expansion under way counts against the tenant's limits.
	Reserved int64 `json:"reserved,omitempty"`
	// Fresh says that the volume was made empty for a filesystem, and has yet to be handed to a node.
	Fresh bool `json:"fresh,omitempty"`
	// Share says that the volume is a filesystem which workers mount over NFS, and no disk.
	Share bool `json:"share,omitempty"`
	// Layout is empty for a share of Cozystack's, or a copy of one, whose own files tell.
	Layout infrav1.ShareLayout `json:"layout,omitempty"`
	// Growing says that the claim has yet to grow to Size, which it cannot before it is bound.
	Growing bool `json:"growing,omitempty"`
}

// ReadVolume returns the record of a DataVolume or a snapshot, or nil if kubevirt-csi made it.
func ReadVolume(obj metav1.Object) (*Volume, error) {
	return read[Volume](obj, infrav1.VolumeAnnotation, volumeVersion)
}

// Write stores the record on a DataVolume or a snapshot.
func (v Volume) Write(obj metav1.Object) {
	v.Version = volumeVersion
	write(obj, infrav1.VolumeAnnotation, v)
}
