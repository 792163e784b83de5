package v1alpha1

// SharedFilesystems lets a tenant have ReadWriteMany and ReadOnlyMany filesystems, which its workers mount over NFS.
type SharedFilesystems struct {
	// Classes are further infra classes whose PersistentVolumes have an `nfs` source with a folder of their own, under a
	// provisioner's name that Berth does not know.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	Classes []ClassName `json:"classes,omitempty"`

	// TakeoverLayout says where Cozystack kept the files of a volume that has a folder `data`: Root before its v1.2, and Data since.
	// +optional
	TakeoverLayout ShareLayout `json:"takeoverLayout,omitempty"`
}

// ShareLayout says which folder of an export its pods see.
//
// +kubebuilder:validation:Enum=Root;Data
type ShareLayout string

// The values of ShareLayout. A new volume has LayoutData, which hides the disk image that CDI leaves.
const (
	LayoutRoot ShareLayout = "Root"
	LayoutData ShareLayout = "Data"
)

// On the DataVolume of a shared filesystem.
const (
	// ExportAnnotation records what its infra PersistentVolume says, for a CSI controller that may not read that.
	ExportAnnotation = "berth.cluster.x-k8s.io/export"
	// MountsAnnotation records its export, and the VMs that may have it mounted.
	MountsAnnotation = "berth.cluster.x-k8s.io/mounts"
	// MountedLabel is there while that record lists a VM.
	MountedLabel = "berth.cluster.x-k8s.io/mounted"
	// LayoutAnnotation is the operator's word on its ShareLayout, which outranks any other.
	LayoutAnnotation = "berth.cluster.x-k8s.io/layout"
)
