package v1alpha1

// InfraMetadata is the metadata of an object that Berth makes in the infra cluster.
//
// +kubebuilder:pruning:PreserveUnknownFields
type InfraMetadata struct {
	// Namespace overrides the namespace that the infra credential names.
	// +optional
	Namespace string `json:"namespace,omitempty"`

	// Labels are added to the object.
	// +optional
	Labels map[string]string `json:"labels,omitempty"`

	// Annotations are added to the object.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`
}

// Initialization tells Cluster API that the first provisioning is done.
type Initialization struct {
	// Provisioned never returns to false once it is true.
	// +optional
	Provisioned *bool `json:"provisioned,omitempty"`
}
