package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const placementVersion = 1

// Placement is the topology decision for a VM. It is made once, so that a class that changes later relabels nothing.
type Placement struct {
	Version int `json:"version"`
	// Region and Zone are set only where they are certain.
	Region string `json:"region,omitempty"`
	Zone   string `json:"zone,omitempty"`
	// Zones lists where the VM may run. It is empty when any zone will do.
	Zones  []string `json:"zones,omitempty"`
	Reason string   `json:"reason,omitempty"`
	// Denied names the permissions whose lack kept disks out of the decision.
	Denied []string `json:"denied,omitempty"`
	// Adopted is true if the VM was already there, so that Berth only added the labels that its disks guarantee.
	Adopted bool `json:"adopted,omitempty"`
}

// ReadPlacement returns the record of a VM, or nil if it has none.
func ReadPlacement(vm metav1.Object) (*Placement, error) {
	return read[Placement](vm, infrav1.PlacementAnnotation, placementVersion)
}

// Write stores the record on a VM.
func (p Placement) Write(vm metav1.Object) {
	p.Version = placementVersion
	write(vm, infrav1.PlacementAnnotation, p)
}
