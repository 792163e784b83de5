package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KubevirtMachineTemplate is what control planes and MachineDeployments make KubevirtMachines from.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kubevirtmachinetemplates,scope=Namespaced,categories=cluster-api
// +kubebuilder:subresource:status
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:printcolumn:name="CPU",type=string,JSONPath=`.status.capacity.cpu`
// +kubebuilder:printcolumn:name="Memory",type=string,JSONPath=`.status.capacity.memory`
// +kubebuilder:printcolumn:name="Arch",type=string,JSONPath=`.status.nodeInfo.architecture`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KubevirtMachineTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec KubevirtMachineTemplateSpec `json:"spec,omitzero"`
	// +optional
	Status KubevirtMachineTemplateStatus `json:"status,omitzero"`
}

// KubevirtMachineTemplateSpec is the spec of a KubevirtMachineTemplate.
type KubevirtMachineTemplateSpec struct {
	Template KubevirtMachineTemplateResource `json:"template"`
}

// KubevirtMachineTemplateResource describes the KubevirtMachines that are made from a template.
type KubevirtMachineTemplateResource struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`

	Spec KubevirtMachineSpec `json:"spec"`
}

// KubevirtMachineTemplateStatus describes a machine of this template to cluster-autoscaler.
type KubevirtMachineTemplateStatus struct {
	// Capacity is what one machine offers.
	// +optional
	Capacity corev1.ResourceList `json:"capacity,omitempty"`

	// +optional
	NodeInfo NodeInfo `json:"nodeInfo,omitzero"`

	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// NodeInfo is the platform of a machine's Node.
type NodeInfo struct {
	// Architecture is unset when neither the template nor the hosts tell.
	// +optional
	// +kubebuilder:validation:Enum=amd64;arm64;s390x;ppc64le
	Architecture string `json:"architecture,omitempty"`

	// OperatingSystem is linux or windows.
	// +optional
	OperatingSystem string `json:"operatingSystem,omitempty"`
}

// Reasons of a KubevirtMachineTemplate's Ready condition, which is true when its capacity is up to date.
const (
	ReasonInstancetypeNotFound = "InstancetypeNotFound"
	ReasonCapacityUnknown      = "CapacityUnknown"
)

// GetConditions returns the status conditions.
func (t *KubevirtMachineTemplate) GetConditions() []metav1.Condition { return t.Status.Conditions }

// SetConditions replaces the status conditions.
func (t *KubevirtMachineTemplate) SetConditions(conditions []metav1.Condition) {
	t.Status.Conditions = conditions
}

// KubevirtMachineTemplateList is a list of KubevirtMachineTemplates.
//
// +kubebuilder:object:root=true
type KubevirtMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KubevirtMachineTemplate `json:"items"`
}
