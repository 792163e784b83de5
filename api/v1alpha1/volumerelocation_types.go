package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxRelocatedClaims bounds one VolumeRelocation, whose choice of volumes is kept in an annotation.
const MaxRelocatedClaims = 200

// VolumeRelocation moves claims from one tenant cluster to another that shares its infra namespace. No data is copied.
// It acts once: on the volumes that it first finds, and never again after they have moved.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=volumerelocations,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels={"clusterctl.cluster.x-k8s.io=","clusterctl.cluster.x-k8s.io/move="}
// +kubebuilder:printcolumn:name="Source",type=string,JSONPath=`.spec.sourceCluster`
// +kubebuilder:printcolumn:name="Target",type=string,JSONPath=`.spec.targetCluster`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name="Moved",type=string,JSONPath=`.status.progress`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type VolumeRelocation struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec VolumeRelocationSpec `json:"spec"`
	// +optional
	Status VolumeRelocationStatus `json:"status,omitzero"`
}

// VolumeRelocationSpec says what is to move where.
//
// +kubebuilder:validation:XValidation:rule="has(self.claims) || has(self.selector) || has(self.volumes)",message="name what is to move in claims, selector or volumes"
// +kubebuilder:validation:XValidation:rule="has(self.sourceCluster) || !(has(self.claims) || has(self.selector))",message="claims and selector need a sourceCluster"
// +kubebuilder:validation:XValidation:rule="!has(self.sourceCluster) || self.sourceCluster != self.targetCluster",message="sourceCluster and targetCluster must differ; for the volumes of a deleted cluster of the same name, leave out sourceCluster"
// +kubebuilder:validation:XValidation:rule="has(self.sourceCluster) == has(oldSelf.sourceCluster) && has(self.claims) == has(oldSelf.claims) && has(self.selector) == has(oldSelf.selector) && has(self.volumes) == has(oldSelf.volumes)",message="sourceCluster, claims, selector and volumes are immutable"
type VolumeRelocationSpec struct {
	// SourceCluster names the Cluster that has the volumes, or had them until it was deleted. It may be left out if all
	// are named in Volumes and their clusters are gone.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="sourceCluster is immutable"
	SourceCluster ClusterName `json:"sourceCluster,omitempty"`

	// TargetCluster names the Cluster that gets the claims. It needs a StorageBridge.
	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="targetCluster is immutable"
	TargetCluster ClusterName `json:"targetCluster"`

	// Mode can be changed while the request waits.
	// +optional
	// +kubebuilder:default=Relocate
	Mode RelocationMode `json:"mode,omitempty"`

	// Claims name claims of the source.
	// +optional
	// +listType=map
	// +listMapKey=namespace
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="claims is immutable"
	Claims []ClaimReference `json:"claims,omitempty"`

	// Selector picks claims of one namespace of the source.
	// +optional
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="selector is immutable"
	Selector *ClaimSelector `json:"selector,omitempty"`

	// Volumes name infra volumes, as `berth volumes` lists them.
	// +optional
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=200
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="volumes is immutable"
	Volumes []VolumeReference `json:"volumes,omitempty"`

	// ClaimMetadata says which labels and annotations the restored claims get.
	// +optional
	ClaimMetadata ClaimMetadata `json:"claimMetadata,omitzero"`
}

// ClaimMetadata says which labels and annotations follow a claim. Those of Kubernetes' binder never do, and neither does
// Open Cluster Management's do-not-delete.
type ClaimMetadata struct {
	// Policy is All by default.
	// +optional
	Policy MetadataPolicy `json:"policy,omitempty"`
	// Keep adds annotations to those that Minimal carries.
	// +optional
	Keep MetadataKeys `json:"keep,omitempty"`
	// Drop adds to the keys that are never carried. It outranks Keep.
	// +optional
	Drop MetadataKeys `json:"drop,omitempty"`
	// Ownership adds to the keys that a renamed claim loses.
	// +optional
	Ownership MetadataKeys `json:"ownership,omitempty"`
}

// MetadataPolicy is a choice of labels and annotations.
//
// +kubebuilder:validation:Enum=All;Minimal
type MetadataPolicy string

// The values of MetadataPolicy.
const (
	// MetadataAll carries whatever is portable, the marks of Argo CD, Flux and Helm among it.
	MetadataAll MetadataPolicy = "All"
	// MetadataMinimal carries only the labels and Open Cluster Management's annotations.
	MetadataMinimal MetadataPolicy = "Minimal"
)

// MetadataKeys lists label and annotation keys. example.com/* stands for every key of that domain.
//
// +listType=set
// +kubebuilder:validation:MaxItems=100
// +kubebuilder:validation:items:MaxLength=317
type MetadataKeys []string

// ClusterName names a Cluster in the same namespace.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
type ClusterName string

// RelocationMode says what a relocation asks of the source.
//
// +kubebuilder:validation:Enum=Relocate;Failover
type RelocationMode string

// The values of RelocationMode.
const (
	// ModeRelocate waits until the source has stopped using the volumes.
	ModeRelocate RelocationMode = "Relocate"
	// ModeFailover asks the source tenant nothing, and takes the disks out of its VMs even while they are in use.
	ModeFailover RelocationMode = "Failover"
)

// ClaimReference names a PersistentVolumeClaim of a tenant.
type ClaimReference struct {
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`
}

func (c ClaimReference) String() string { return c.Namespace + "/" + c.Name }

// ClaimSelector picks the claims of a namespace that match its labels and expressions. With none, it picks them all.
type ClaimSelector struct {
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Namespace string `json:"namespace"`

	metav1.LabelSelector `json:",inline"`
}

// VolumeReference names a volume in the infra namespace.
type VolumeReference struct {
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	Name string `json:"name"`

	// Claim is the claim to make in the target. The default is the one that the volume last had. Under another name, a
	// claim loses the marks that tie it to its application.
	// +optional
	Claim ClaimReference `json:"claim,omitzero"`
}

// VolumeRelocationStatus is the observed state of a VolumeRelocation. Nothing is decided from it.
type VolumeRelocationStatus struct {
	// Progress counts the claims that have moved, as in 2/3.
	// +optional
	Progress string `json:"progress,omitempty"`

	// Claims are the claims that the request found, sorted by volume.
	// +optional
	// +listType=map
	// +listMapKey=volume
	Claims []RelocatedClaim `json:"claims,omitempty"`

	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// RelocatedClaim reports on one claim.
type RelocatedClaim struct {
	// ClaimReference names the claim in the target.
	ClaimReference `json:",inline"`
	// Volume is the infra volume.
	Volume string          `json:"volume"`
	Phase  RelocationPhase `json:"phase"`
	// Reason and Message say what the claim waits for, or why it has failed.
	// +optional
	Reason string `json:"reason,omitempty"`
	// +optional
	Message string `json:"message,omitempty"`
}

// RelocationPhase says how far a claim has come.
//
// +kubebuilder:validation:Enum=Pending;Detaching;Restoring;Moved;Failed
type RelocationPhase string

// The values of RelocationPhase.
const (
	// PhasePending means that the volume is still the source's.
	PhasePending RelocationPhase = "Pending"
	// PhaseDetaching means that the volume is the target's, and another cluster's VM still lists it.
	PhaseDetaching RelocationPhase = "Detaching"
	// PhaseRestoring means that the target's claim is not Bound yet.
	PhaseRestoring RelocationPhase = "Restoring"
	PhaseMoved     RelocationPhase = "Moved"
	// PhaseFailed means that the request has let go of the claim. The message says whose the volume is.
	PhaseFailed RelocationPhase = "Failed"
)

// GetConditions returns the status conditions.
func (r *VolumeRelocation) GetConditions() []metav1.Condition { return r.Status.Conditions }

// SetConditions replaces the status conditions.
func (r *VolumeRelocation) SetConditions(conditions []metav1.Condition) {
	r.Status.Conditions = conditions
}

// VolumeRelocationList is a list of VolumeRelocations.
//
// +kubebuilder:object:root=true
type VolumeRelocationList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []VolumeRelocation `json:"items"`
}
