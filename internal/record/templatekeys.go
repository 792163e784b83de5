package record

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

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

// FollowTemplate gives an object a template's labels and annotations, in place of those that it had from the template before.
func FollowTemplate(obj metav1.Object, template infrav1.InfraMetadata) {
	// An unreadable record only means that keys dropped from the template stay.
	if last, _ := ReadTemplateKeys(obj); last != nil {
		maps.DeleteFunc(obj.GetLabels(), func(key, _ string) bool { return slices.Contains(last.Labels, key) })
		maps.DeleteFunc(obj.GetAnnotations(), func(key, _ string) bool { return slices.Contains(last.Annotations, key) })
	}
	obj.SetLabels(labels.Merge(obj.GetLabels(), template.Labels))
	obj.SetAnnotations(labels.Merge(obj.GetAnnotations(), template.Annotations))
	TemplateKeys{Labels: slices.Sorted(maps.Keys(template.Labels)), Annotations: slices.Sorted(maps.Keys(template.Annotations))}.Write(obj)
}
