package webhooks

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// firstChange returns the path of a value that differs, or nil. It compares the JSON forms, since a VM's spec is kept as
// text, in which the order of keys and fields that are null mean nothing.
func firstChange[T any](path *field.Path, before, after T) (*field.Path, error) {
	a, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&before)
	if err != nil {
		return nil, err
	}
	b, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&after)
	return compare(path, a, b), err
}

func compare(path *field.Path, before, after any) *field.Path {
	switch a := before.(type) {
	case map[string]any:
		b, ok := after.(map[string]any)
		if !ok {
			return path
		}
		for _, key := range sets.List(sets.KeySet(a).Union(sets.KeySet(b))) {
			if changed := compare(path.Child(key), a[key], b[key]); changed != nil {
				return changed
			}
		}
	case []any:
		b, ok := after.([]any)
		if !ok || len(a) != len(b) {
			return path
		}
		for i := range a {
			if changed := compare(path.Index(i), a[i], b[i]); changed != nil {
				return changed
			}
		}
	default:
		if before != after {
			return path
		}
	}
	return nil
}
