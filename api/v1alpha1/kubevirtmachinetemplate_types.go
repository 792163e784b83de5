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
}

// KubevirtMachineTemplateList is a list of KubevirtMachineTemplates.
//
// +kubebuilder:object:root=true
type KubevirtMachineTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KubevirtMachineTemplate `json:"items"`
}
