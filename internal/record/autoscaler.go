package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const autoscalerLabelsVersion = 1

// AutoscalerLabels tells Berth's entries in a MachineDeployment's scale-from-zero labels from the user's.
type AutoscalerLabels struct {
	Version int `json:"version"`
	// Entries have the form key=value.
	Entries []string `json:"entries"`
}

// ReadAutoscalerLabels returns the record of a MachineDeployment, or nil if it has none.
func ReadAutoscalerLabels(deployment metav1.Object) (*AutoscalerLabels, error) {
	return read[AutoscalerLabels](deployment, infrav1.AutoscalerLabelsAnnotation, autoscalerLabelsVersion)
}

// Write stores the record on a MachineDeployment.
func (a AutoscalerLabels) Write(deployment metav1.Object) {
	a.Version = autoscalerLabelsVersion
	write(deployment, infrav1.AutoscalerLabelsAnnotation, a)
}
