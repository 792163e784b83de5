package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const mountsVersion = 1

// Mounts lists the VMs that were given a shared filesystem. No VM's spec shows that. It is on the DataVolume, so that a write
// of it conflicts with the volume's deletion or handover.
type Mounts struct {
	Version int `json:"version"`
	// Export is the URL that they were given.
	Export string  `json:"export"`
	By     []Mount `json:"by"`
}

// Mount names a VM with its cluster's ID, since another cluster's VM may get the name later.
type Mount struct {
	VM       string `json:"vm"`
	Cluster  string `json:"cluster"`
	ReadOnly bool   `json:"readOnly,omitempty"`
}

// Mounted selects the DataVolumes that have the record.
var Mounted = labels.Set{infrav1.MountedLabel: "true"}

// ReadMounts returns the record of a DataVolume, which may be empty.
func ReadMounts(dv metav1.Object) (Mounts, error) {
	mounts, err := read[Mounts](dv, infrav1.MountsAnnotation, mountsVersion)
	if mounts == nil {
		return Mounts{}, err
	}
	return *mounts, nil
}

// Write stores the record and its label, or removes both if it lists nobody.
func (m Mounts) Write(dv metav1.Object) {
	if len(m.By) == 0 {
		delete(dv.GetAnnotations(), infrav1.MountsAnnotation)
		delete(dv.GetLabels(), infrav1.MountedLabel)
		return
	}
	m.Version = mountsVersion
	write(dv, infrav1.MountsAnnotation, m)
	dv.SetLabels(labels.Merge(dv.GetLabels(), Mounted))
}
