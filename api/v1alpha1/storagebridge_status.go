package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StorageBridgeStatus is the observed state of a StorageBridge.
type StorageBridgeStatus struct {
	// DefaultClass is the tenant's default class, whether Berth or the tenant chose it.
	// +optional
	DefaultClass string `json:"defaultClass,omitempty"`

	// Classes are the classes that Berth keeps in the tenant, sorted by name.
	// +optional
	// +listType=map
	// +listMapKey=name
	Classes []PropagatedClass `json:"classes,omitempty"`

	// Withheld are the other infra classes, sorted by name.
	// +optional
	// +listType=map
	// +listMapKey=infraClass
	Withheld []WithheldClass `json:"withheld,omitempty"`

	// Retiring are the tenant classes that are no longer propagated and cannot be removed yet.
	// +optional
	// +listType=map
	// +listMapKey=name
	Retiring []RetiringClass `json:"retiring,omitempty"`

	// Usage is what counts against spec.limits.
	// +optional
	Usage StorageAmounts `json:"usage,omitzero"`

	// Orphans is how many volumes and snapshots the tenant no longer has, without having retained them.
	// +optional
	Orphans int32 `json:"orphans,omitempty"`

	// Driver tells which CSI driver the bridge has.
	// +optional
	Driver DriverStatus `json:"driver,omitzero"`

	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// PropagatedClass describes a class of the tenant.
type PropagatedClass struct {
	// Name is the class's name in the tenant.
	Name string `json:"name"`
	// InfraClass is its name in the infra cluster.
	InfraClass string `json:"infraClass"`
	// Default is true if Berth marks the class as the tenant's default.
	Default bool `json:"default"`
	// Alias marks `kubevirt`, the second name of the default.
	// +optional
	Alias bool `json:"alias,omitempty"`
	// Fallback marks a class that was assumed, because the infra cluster's classes could not be found.
	// +optional
	Fallback bool `json:"fallback,omitempty"`

	Reach Reach `json:"reach"`
	// Zones are where a Zonal class can be used.
	// +optional
	// +listType=atomic
	Zones []string `json:"zones,omitempty"`
	// Regions are those of a Zonal class, where the class or the hosts tell them.
	// +optional
	// +listType=atomic
	Regions []string `json:"regions,omitempty"`
	// Places are what the tenant's class allows, where Zones alone would allow too much.
	// +optional
	// +listType=atomic
	Places []Place `json:"places,omitempty"`
	// Reason explains the reach.
	Reason string `json:"reason"`
	// BlocksMigration is true if a worker cannot be live-migrated while a volume of the class is attached, because the
	// infra volume is not ReadWriteMany.
	BlocksMigration bool `json:"blocksMigration"`
	// CanShare is true if the class gives filesystems for several nodes at once, while spec.sharedFilesystems is set.
	// +optional
	CanShare bool `json:"canShare,omitempty"`

	Bus               Bus                                  `json:"bus"`
	ReclaimPolicy     corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy"`
	VolumeBindingMode storagev1.VolumeBindingMode          `json:"volumeBindingMode"`
	Expandable        bool                                 `json:"expandable"`
}

// Place is a zone within a region. A part that is left out stands for any.
type Place struct {
	// +optional
	Region string `json:"region,omitempty"`
	// +optional
	Zone string `json:"zone,omitempty"`
}

// WithheldClass is an infra class that the tenant does not get.
type WithheldClass struct {
	InfraClass string `json:"infraClass"`
	// Reason is NodeLocal, PartOfZone, Unknown, NoZones, NoModes, Excluded or NameTaken.
	Reason string `json:"reason"`
	// Message gives the cause and the remedy.
	Message string `json:"message"`
}

// RetiringClass is a tenant class on its way out.
type RetiringClass struct {
	Name string `json:"name"`
	// Message says what its removal waits for.
	Message string `json:"message"`
}
