package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// KubevirtClusterTemplate is what a ClusterClass makes KubevirtClusters from.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:path=kubevirtclustertemplates,scope=Namespaced,categories=cluster-api,shortName=kct
// +kubebuilder:metadata:labels="cluster.x-k8s.io/v1beta2=v1alpha1"
// +kubebuilder:metadata:labels="clusterctl.cluster.x-k8s.io="
// +kubebuilder:printcolumn:name="Service",type=string,JSONPath=`.spec.template.spec.controlPlaneServiceTemplate.spec.type`
// +kubebuilder:printcolumn:name="Credential",type=string,JSONPath=`.spec.template.spec.infraClusterSecretRef.name`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type KubevirtClusterTemplate struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +optional
	Spec KubevirtClusterTemplateSpec `json:"spec,omitzero"`
}

// KubevirtClusterTemplateSpec is the spec of a KubevirtClusterTemplate.
type KubevirtClusterTemplateSpec struct {
	Template KubevirtClusterTemplateResource `json:"template"`
}

// KubevirtClusterTemplateResource describes the KubevirtClusters that are made from a template.
type KubevirtClusterTemplateResource struct {
	// +optional
	ObjectMeta clusterv1.ObjectMeta `json:"metadata,omitzero"`

	Spec KubevirtClusterSpec `json:"spec"`
}

// KubevirtClusterTemplateList is a list of KubevirtClusterTemplates.
//
// +kubebuilder:object:root=true
type KubevirtClusterTemplateList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []KubevirtClusterTemplate `json:"items"`
}
