package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const selectionVersion = 1

// Selection is what a VolumeRelocation found when it first looked, and how each volume has ended. It keeps a request from
// acting again when a claim of the same name or labels appears in the source, as one does that moves back.
type Selection struct {
	Version int `json:"version"`
	// Request tells the request from a copy that was made of it, annotations and all.
	Request string `json:"request"`
	// Target is the ID of the target cluster.
	Target  string     `json:"target"`
	Volumes []Selected `json:"volumes,omitempty"`
	// Refusal says why there are no volumes.
	Refusal string `json:"refusal,omitempty"`
}

// Selected is one volume of a Selection.
type Selected struct {
	Volume string `json:"volume"`
	// From is the ID of the cluster that had the volume.
	From string `json:"from"`
	// Claim is the claim that it gets in the target.
	Claim infrav1.ClaimReference `json:"claim"`
	// Departed says that the request has handed the volume over. If it is with From again, another request has taken it back.
	Departed bool `json:"departed,omitempty"`
	// Outcome is a condition's reason. It is empty while the volume is under way.
	Outcome string `json:"outcome,omitempty"`
	Message string `json:"message,omitempty"`
}

// ReadSelection returns the record of a VolumeRelocation, or nil if it has not looked yet.
func ReadSelection(request metav1.Object) (*Selection, error) {
	s, err := read[Selection](request, infrav1.SelectionAnnotation, selectionVersion)
	if s == nil || s.Request != request.GetName() {
		return nil, err
	}
	return s, nil
}

// Write stores the record on a VolumeRelocation.
func (s Selection) Write(request metav1.Object) {
	s.Version, s.Request = selectionVersion, request.GetName()
	write(request, infrav1.SelectionAnnotation, s)
}
