package v1alpha1

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-berth/berth/internal/quantity"
)

// KubevirtMachine is one KubeVirt VM that serves as a Node of a tenant cluster.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kubevirtmachines,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:printcolumn:name="Cluster",type=string,JSONPath=`.metadata.labels.cluster\.x-k8s\.io/cluster-name`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Zone",type=string,JSONPath=`.status.failureDomain`
// +kubebuilder:printcolumn:name="Host",type=string,JSONPath=`.status.host`
// +kubebuilder:printcolumn:name="Migratable",type=string,JSONPath=`.status.conditions[?(@.type=="VMLiveMigratable")].status`
// +kubebuilder:printcolumn:name="Evacuation",type=string,JSONPath=`.status.conditions[?(@.type=="Evacuated")].reason`,priority=1
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.addresses[?(@.type=="InternalIP")].address`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KubevirtMachine struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec KubevirtMachineSpec `json:"spec,omitzero"`
	// +optional
	Status KubevirtMachineStatus `json:"status,omitzero"`
}

// KubevirtMachineSpec is the wanted state of a KubevirtMachine. The VM is made from it once; a later edit shows in the condition VMUpToDate.
type KubevirtMachineSpec struct {
	// VirtualMachineTemplate describes the VM.
	// +optional
	VirtualMachineTemplate VirtualMachineTemplateSpec `json:"virtualMachineTemplate,omitzero"`

	// Placement tunes the scheduling rules that Berth adds to the VM.
	// +optional
	Placement PlacementPolicy `json:"placement,omitzero"`

	// Network says which interfaces give the machine's addresses, and which get static ones.
	// +optional
	Network NetworkPolicy `json:"network,omitzero"`

	// CloudInit is ConfigDrive (the default) or NoCloud. A cloud-init volume in the VM template decides by itself.
	// +optional
	CloudInit CloudInitSource `json:"cloudInit,omitempty"`

	// Evacuation overrides the KubevirtCluster's policy, field by field.
	// +optional
	Evacuation EvacuationPolicy `json:"evacuation,omitzero"`

	// ProviderID is kubevirt://<name>. Berth sets it once the VM exists, and never makes the VM again afterwards.
	// +optional
	// +kubebuilder:validation:MaxLength=512
	ProviderID string `json:"providerID,omitempty"`

	// BootstrapCheck is accepted for CAPK's manifests. Bootstrap is always judged by the Node joining.
	// +optional
	BootstrapCheck BootstrapCheck `json:"virtualMachineBootstrapCheck,omitzero"`

	// InfraClusterSecretRef names the infra credential. It is copied from the KubevirtCluster when unset, so that the
	// machine can be deleted after its cluster.
	// +optional
	InfraClusterSecretRef *corev1.ObjectReference `json:"infraClusterSecretRef,omitempty"`
}

// VirtualMachineTemplateSpec describes a VM.
type VirtualMachineTemplateSpec struct {
	// +optional
	// +nullable
	ObjectMeta InfraMetadata `json:"metadata,omitzero"`

	// Spec is a KubeVirt VirtualMachineSpec. It has no schema here, so that fields newer than Berth reach KubeVirt, which
	// validates them. No VM is made with a key that KubeVirt does not know.
	// +optional
	// +kubebuilder:pruning:PreserveUnknownFields
	Spec runtime.RawExtension `json:"spec,omitzero"`
}

// Decode returns the fields of Spec that Berth's KubeVirt API knows. The result always has a VMI template.
func (t *VirtualMachineTemplateSpec) Decode() (*kubevirtv1.VirtualMachineSpec, error) {
	spec := &kubevirtv1.VirtualMachineSpec{}
	if len(t.Spec.Raw) > 0 {
		err := quantity.Check(t.Spec.Raw, spec)
		if err == nil {
			err = json.Unmarshal(t.Spec.Raw, spec)
		}
		if err != nil {
			return nil, fmt.Errorf("virtualMachineTemplate.spec is not a VirtualMachineSpec: %w", err)
		}
	}
	if spec.Template == nil {
		return nil, errors.New("virtualMachineTemplate.spec.template is missing")
	}
	return spec, nil
}

// PlacementPolicy tunes the scheduling rules that Berth adds to a VM.
type PlacementPolicy struct {
	// DiskAffinity is Required (the default) to give the VM node affinity for the region and zones of its disks, or None
	// to leave that to the volume binder. A Machine's failure domain is enforced either way.
	// +optional
	DiskAffinity DiskAffinity `json:"diskAffinity,omitempty"`

	// HostSpread is Preferred (the default) to have the machines of one deployment or control plane prefer different
	// hosts, or None. A VM template with pod affinity, anti-affinity or spread constraints of its own gets none.
	// +optional
	HostSpread HostSpread `json:"hostSpread,omitempty"`
}

// HostSpread says whether sibling VMs avoid each other.
//
// +kubebuilder:validation:Enum=Preferred;None
type HostSpread string

// The values of HostSpread.
const (
	HostSpreadPreferred HostSpread = "Preferred"
	HostSpreadNone      HostSpread = "None"
)

// DiskAffinity says whether a VM gets node affinity for its disks.
//
// +kubebuilder:validation:Enum=Required;None
type DiskAffinity string

// The values of DiskAffinity.
const (
	DiskAffinityRequired DiskAffinity = "Required"
	DiskAffinityNone     DiskAffinity = "None"
)

// BootstrapCheck is CAPK's choice of how to judge bootstrap.
type BootstrapCheck struct {
	// +optional
	// +kubebuilder:validation:Enum=none;ssh
	// +kubebuilder:default=ssh
	CheckStrategy string `json:"checkStrategy,omitempty"`
}

// KubevirtMachineStatus is the observed state of a KubevirtMachine.
type KubevirtMachineStatus struct {
	// Ready is true while the VM runs.
	// +optional
	// +kubebuilder:default=false
	Ready bool `json:"ready"`

	// +optional
	Initialization Initialization `json:"initialization,omitzero"`

	// Addresses are the VM's name and IP addresses, without link-local ones.
	// +optional
	// +listType=atomic
	Addresses []clusterv1.MachineAddress `json:"addresses,omitempty"`

	// FailureDomain is the VM's zone, where that is certain.
	// +optional
	// +kubebuilder:validation:MaxLength=256
	FailureDomain string `json:"failureDomain,omitempty"`

	// Host is the Node of the infra cluster that runs the VM.
	// +optional
	Host string `json:"host,omitempty"`

	// LastMigration is the VM's latest live migration, whoever started it.
	// +optional
	LastMigration *Migration `json:"lastMigration,omitempty"`

	// NodeUpdated is true once the tenant Node has its provider ID and labels.
	// +optional
	NodeUpdated bool `json:"nodeupdated"`

	// LoadBalancerConfigured is kept for objects that CAPK stored. Berth does not set it.
	// +optional
	LoadBalancerConfigured bool `json:"loadBalancerConfigured,omitempty"`

	// FailureReason is kept for objects that CAPK stored. Berth reports failures in conditions.
	// +optional
	FailureReason string `json:"failureReason,omitempty"`

	// FailureMessage is kept for objects that CAPK stored. Berth reports failures in conditions.
	// +optional
	FailureMessage string `json:"failureMessage,omitempty"`

	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// GetConditions returns the status conditions.
func (m *KubevirtMachine) GetConditions() []metav1.Condition { return m.Status.Conditions }

// SetConditions replaces the status conditions.
func (m *KubevirtMachine) SetConditions(conditions []metav1.Condition) {
	m.Status.Conditions = conditions
}

// KubevirtMachineList is a list of KubevirtMachines.
//
// +kubebuilder:object:root=true
type KubevirtMachineList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KubevirtMachine `json:"items"`
}
