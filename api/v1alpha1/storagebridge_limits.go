package v1alpha1

import "k8s.io/apimachinery/pkg/api/resource"

// StorageAmounts are what a tenant has or may have, in all and of single classes.
type StorageAmounts struct {
	Amounts `json:",inline"`

	// Classes count towards the whole as well.
	// +optional
	// +listType=map
	// +listMapKey=infraClass
	Classes []ClassAmounts `json:"classes,omitempty"`
}

// ClassAmounts are the amounts of one infra class.
type ClassAmounts struct {
	// InfraClass is the class's name in the infra cluster.
	// +required
	InfraClass ClassName `json:"infraClass"`

	Amounts `json:",inline"`
}

// Amounts measure a tenant's storage. A limit that is unset is none.
type Amounts struct {
	// Storage is the sum of the volumes' sizes, as the tenant sees them.
	// +optional
	Storage *resource.Quantity `json:"storage,omitempty"`
	// Volumes is the number of volumes, retained ones included.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Volumes *int32 `json:"volumes,omitempty"`
	// Snapshots is the number of snapshots.
	// +optional
	// +kubebuilder:validation:Minimum=0
	Snapshots *int32 `json:"snapshots,omitempty"`
}
