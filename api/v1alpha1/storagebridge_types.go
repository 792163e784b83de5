package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StorageBridge gives one tenant cluster the infra cluster's StorageClasses, and runs the CSI driver that serves them.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=storagebridges,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.spec.clusterName`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Default",type=string,JSONPath=`.status.defaultClass`
// +kubebuilder:printcolumn:name="Driver",type=string,JSONPath=`.status.conditions[?(@.type=="DriverUpToDate")].reason`
// +kubebuilder:printcolumn:name="Image",type=string,JSONPath=`.status.driver.image`,priority=1
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type StorageBridge struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec StorageBridgeSpec `json:"spec"`
	// +optional
	Status StorageBridgeStatus `json:"status,omitzero"`
}

// StorageBridgeSpec is the wanted state of a StorageBridge.
type StorageBridgeSpec struct {
	// ClusterName names the Cluster, in the same namespace. A Cluster has at most one bridge.
	// +required
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="clusterName is immutable"
	ClusterName string `json:"clusterName"`

	// DefaultClass is the tenant's default, by its tenant or infra name. If it is unset or not propagated, the default is
	// `replicated`, else the infra cluster's default, else the first by name.
	// +optional
	DefaultClass ClassName `json:"defaultClass,omitempty"`

	// Include limits the tenant to the infra classes that match one of these patterns. It does not overrule a class's reach.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	Include []ClassPattern `json:"include,omitempty"`

	// Exclude withholds the infra classes that match one of these patterns, even if they are included.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	Exclude []ClassPattern `json:"exclude,omitempty"`

	// Rename maps infra names to tenant names.
	// +optional
	// +kubebuilder:validation:MaxProperties=100
	Rename map[string]ClassName `json:"rename,omitempty"`

	// Overrides replace what Berth derives for single classes.
	// +optional
	// +listType=map
	// +listMapKey=infraClass
	// +kubebuilder:validation:MaxItems=100
	Overrides []ClassOverride `json:"overrides,omitempty"`

	// RemovalGracePeriodSeconds is how long a tenant class outlives its infra class. The default is 600.
	// +optional
	// +kubebuilder:validation:Minimum=0
	RemovalGracePeriodSeconds *int32 `json:"removalGracePeriodSeconds,omitempty"`

	// Enforcement says which infra classes the tenant may get new volumes from. A change needs no restart.
	// +optional
	// +kubebuilder:default=AllowAll
	Enforcement Enforcement `json:"enforcement,omitempty"`

	// Limits bound the tenant's storage. Lowering one takes nothing away, and a change needs no restart.
	// +optional
	Limits StorageAmounts `json:"limits,omitzero"`

	// InfraClusterSecretRef names a Secret in this namespace with the `kubeconfig` that the bridge and its CSI controller
	// use. Without it, Berth uses the KubevirtCluster's credential, and makes the controller an account of its own.
	// +optional
	InfraClusterSecretRef *corev1.ObjectReference `json:"infraClusterSecretRef,omitempty"`

	// InfraNamespace holds the cluster's VMs and volumes. The default is where its machines are when the driver is first
	// deployed, or else the credential's namespace. Volumes do not follow a change, so a later one is refused.
	// +optional
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	InfraNamespace string `json:"infraNamespace,omitempty"`

	// OnClusterDeletion says what becomes of the tenant's volumes and snapshots when the Cluster is deleted. FollowPolicy
	// deletes those whose policy is known to be Delete. KeepAll deletes none, and can still be set during the deletion.
	// +optional
	// +kubebuilder:default=FollowPolicy
	OnClusterDeletion ClusterDeletion `json:"onClusterDeletion,omitempty"`

	// SharedFilesystems serves filesystems for several nodes at once, even if it is empty. Only the network keeps one tenant
	// from another's NFS export, so it is off by default. A change needs no restart.
	// +optional
	SharedFilesystems *SharedFilesystems `json:"sharedFilesystems,omitempty"`

	// Takeover describes the kubevirt-csi install whose volumes the bridge is to serve.
	// +optional
	Takeover *Takeover `json:"takeover,omitempty"`

	// Driver tunes the CSI driver's pods.
	// +optional
	Driver Driver `json:"driver,omitzero"`
}

// ClassName is the name of a StorageClass.
//
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
type ClassName string

// ClassPattern is the name of a StorageClass, in which * stands for any text and ? for one character.
//
// +kubebuilder:validation:MaxLength=253
// +kubebuilder:validation:Pattern=`^[-a-z0-9.*?]+$`
type ClassPattern string

// ClassOverride replaces what Berth derives for one infra class.
//
// +kubebuilder:validation:XValidation:rule="!has(self.zones) || (has(self.reach) && self.reach == 'Zonal')",message="zones need reach: Zonal"
type ClassOverride struct {
	// InfraClass is the class's name in the infra cluster.
	// +required
	InfraClass ClassName `json:"infraClass"`

	// Reach is taken on trust. A volume that reaches less far cannot be attached to every worker.
	// +optional
	Reach Reach `json:"reach,omitempty"`

	// Zones replace the zones of a Zonal class.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	// +kubebuilder:validation:items:MaxLength=63
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$`
	Zones []string `json:"zones,omitempty"`

	// ReclaimPolicy is the tenant class's. The default is the infra class's.
	// +optional
	// +kubebuilder:validation:Enum=Delete;Retain
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy,omitempty"`

	// Bus is where volumes are plugged in. The default is scsi.
	// +optional
	Bus Bus `json:"bus,omitempty"`
}

// Bus is a disk bus that supports hot-plug.
//
// +kubebuilder:validation:Enum=scsi;virtio
type Bus string

// The values of Bus.
const (
	BusSCSI   Bus = "scsi"
	BusVirtio Bus = "virtio"
)

// Reach says how far a worker can move and keep a volume of some class.
//
// +kubebuilder:validation:Enum=Anywhere;Zonal;NodeLocal;Unknown
type Reach string

// The values of Reach. Only Anywhere and Zonal classes are propagated.
const (
	ReachAnywhere  Reach = "Anywhere"
	ReachZonal     Reach = "Zonal"
	ReachNodeLocal Reach = "NodeLocal"
	ReachUnknown   Reach = "Unknown"
)

// GetConditions returns the status conditions.
func (b *StorageBridge) GetConditions() []metav1.Condition { return b.Status.Conditions }

// SetConditions replaces the status conditions.
func (b *StorageBridge) SetConditions(conditions []metav1.Condition) {
	b.Status.Conditions = conditions
}

// StorageBridgeList is a list of StorageBridges.
//
// +kubebuilder:object:root=true
type StorageBridgeList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []StorageBridge `json:"items"`
}
