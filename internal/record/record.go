// Package record reads and writes the versioned JSON that Berth keeps in annotations. These formats outlive the release
// that wrote them: a field may be added, and anything else needs a new version that reads the old one.
package record

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// read decodes an annotation. It returns nil when there is none, and refuses a format that it does not know.
func read[T any](obj metav1.Object, key string, version int) (*T, error) {
	text, ok := obj.GetAnnotations()[key]
	if !ok {
		return nil, nil
	}
	var header struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal([]byte(text), &header); err != nil {
		return nil, fmt.Errorf("annotation %s of %s is not a JSON record: %w", key, obj.GetName(), err)
	}
	if header.Version != version {
		return nil, fmt.Errorf("annotation %s of %s has format version %d, and this Berth reads version %d",
			key, obj.GetName(), header.Version, version)
	}
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return nil, fmt.Errorf("annotation %s of %s: %w", key, obj.GetName(), err)
	}
	return &value, nil
}

func write[T any](obj metav1.Object, key string, value T) {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err) // Records are plain data, which always encodes.
	}
	annotations := obj.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[key] = string(text)
	obj.SetAnnotations(annotations)
}
