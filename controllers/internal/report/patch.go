package report

import (
	"encoding/json"
	"reflect"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// sections is a merge patch, split where the API server splits it.
type sections struct {
	Metadata map[string]json.RawMessage `json:"metadata,omitempty"`
	Spec     json.RawMessage            `json:"spec,omitempty"`
	Status   json.RawMessage            `json:"status,omitempty"`
}

func (s sections) empty() bool { return s.Metadata == nil && s.Spec == nil && s.Status == nil }

// under returns a patch that conflicts unless the object has this resource version.
func (s sections) under(version string) (client.Patch, error) {
	if s.Metadata == nil {
		s.Metadata = map[string]json.RawMessage{}
	}
	s.Metadata["resourceVersion"] = json.RawMessage(strconv.Quote(version))
	text, err := json.Marshal(s)
	return client.RawPatch(types.MergePatchType, text), err
}

func bodyChanges(before, after Object) (changes sections, err error) {
	if changes.Spec, err = diff(before, after, "Spec"); err != nil {
		return changes, err
	}
	metadata, err := diff(before, after, "ObjectMeta")
	if metadata == nil {
		return changes, err
	}
	return changes, json.Unmarshal(metadata, &changes.Metadata)
}

func statusChanges(before, after Object) (changes sections, err error) {
	changes.Status, err = diff(before, after, "Status")
	return changes, err
}

// diff returns the merge patch for one of the three fields that every Object has, or nil if there is nothing to write. Most
// passes change nothing, which is seen without any JSON.
func diff(before, after Object, field string) (json.RawMessage, error) {
	from, to := reflect.ValueOf(before).Elem().FieldByName(field).Addr().Interface(), reflect.ValueOf(after).Elem().FieldByName(field).Addr().Interface()
	if reflect.DeepEqual(from, to) {
		return nil, nil
	}
	fromText, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	toText, err := json.Marshal(to)
	if err != nil {
		return nil, err
	}
	patch, err := jsonpatch.CreateMergePatch(fromText, toText)
	if err != nil || string(patch) == "{}" {
		return nil, err
	}
	return patch, nil
}
