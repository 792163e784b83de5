package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const exportVersion = 1

// Export is what an infra PersistentVolume says of its NFS export.
type Export struct {
	Version int `json:"version"`
	// Volume names the PersistentVolume. A claim that is restored from a backup gets another.
	Volume  string   `json:"volume"`
	URL     string   `json:"url,omitempty"`
	Options []string `json:"options,omitempty"`
	// Problem says why there is no URL.
	Problem string `json:"problem,omitempty"`
}

// ReadExport returns the record of a DataVolume, or nil.
func ReadExport(dv metav1.Object) (*Export, error) {
	return read[Export](dv, infrav1.ExportAnnotation, exportVersion)
}

// Write stores the record on a DataVolume.
func (e Export) Write(dv metav1.Object) {
	e.Version = exportVersion
	write(dv, infrav1.ExportAnnotation, e)
}
