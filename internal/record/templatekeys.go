package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const templateKeysVersion = 1

// TemplateKeys lists the labels and annotations that an object has from its template, so that they can leave with it
// while other people's stay.
type TemplateKeys struct {
	Version     int      `json:"version"`
	Labels      []string `json:"labels,omitempty"`
	Annotations []string `json:"annotations,omitempty"`
}

// ReadTemplateKeys returns the record of an object, or nil if it has none.
func ReadTemplateKeys(obj metav1.Object) (*TemplateKeys, error) {
	return read[TemplateKeys](obj, infrav1.TemplateKeysAnnotation, templateKeysVersion)
}

// Write stores the record on an object.
func (k TemplateKeys) Write(obj metav1.Object) {
	k.Version = templateKeysVersion
	write(obj, infrav1.TemplateKeysAnnotation, k)
}
