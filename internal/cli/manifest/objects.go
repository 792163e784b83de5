package manifest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	strictjson "sigs.k8s.io/json"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/quantity"
	"github.com/capi-berth/berth/internal/scheme"
)

type identity struct {
	kind schema.GroupVersionKind
	name client.ObjectKey
}

type sighting struct {
	object client.Object
	where  string
}

const (
	maxObjectSize = 3 << 20
	// maxRules is the schema's limit for each of a StorageBridge's lists of rules.
	maxRules = 100
)

// clusterScoped are the kinds whose namespace the API server ignores.
var clusterScoped = []string{"Node", "StorageClass", "StorageProfile", "PersistentVolume", "VirtualMachineClusterPreference"}

// add takes an object or a list of them. The items of a typed list need not repeat their kind, which is implied.
func (r *Reader) add(where string, node *yaml.Node, implied schema.GroupVersionKind) error {
	if node = resolved(node); isNull(node) {
		return nil
	}
	list := node
	if node.Kind != yaml.SequenceNode {
		entries, err := fields(node)
		if err != nil {
			return fmt.Errorf("%s: %w", where, err)
		}
		kind, err := kindOf(entries, implied)
		if err != nil {
			return fmt.Errorf("%s: line %d: %w", where, node.Line, err)
		}
		itemKind, isList := strings.CutSuffix(kind.Kind, "List")
		if list = entries["items"]; !isList || isNull(list) {
			return r.addObject(where, node, kind)
		}
		if list.Kind != yaml.SequenceNode {
			return fmt.Errorf("%s: line %d: items is not a list", where, list.Line)
		}
		implied = kind.GroupVersion().WithKind(itemKind)
	}
	for i, item := range list.Content {
		if err := r.add(fmt.Sprintf("%s, item %d", where, i+1), item, implied); err != nil {
			return err
		}
	}
	return nil
}

func kindOf(entries map[string]*yaml.Node, implied schema.GroupVersionKind) (schema.GroupVersionKind, error) {
	text := func(key string) string {
		if isNull(entries[key]) {
			return ""
		}
		return entries[key].Value
	}
	apiVersion, kind := text("apiVersion"), text("kind")
	if implied.Kind != "" {
		apiVersion, kind = cmp.Or(apiVersion, implied.GroupVersion().String()), cmp.Or(kind, implied.Kind)
	}
	if kind == "" {
		return implied, errors.New("the object has no kind")
	}
	// A slip such as "StorageClass." must not pass for another kind.
	if len(validation.IsDNS1035Label(strings.ToLower(kind))) > 0 {
		return implied, fmt.Errorf("%.80q cannot be a kind, which has only ASCII letters, digits and -", kind)
	}
	if apiVersion == "" {
		return schema.GroupVersionKind{Kind: kind}, nil
	}
	version, err := schema.ParseGroupVersion(apiVersion)
	return version.WithKind(kind), err
}

func (r *Reader) addObject(where string, node *yaml.Node, written schema.GroupVersionKind) error {
	i := slices.IndexFunc(r.kinds, func(kind schema.GroupVersionKind) bool {
		return strings.EqualFold(kind.Kind, written.Kind)
	})
	if i < 0 {
		return nil
	}
	kind := r.kinds[i]
	if written.Group != kind.Group && written.Group != "" {
		r.warn(where, "%s of the group %.80q is passed over; Berth reads that of %s", kind.Kind, written.Group, kind.GroupVersion())
		return nil
	}
	if written.GroupKind() != kind.GroupKind() || written.Version == "" {
		return fmt.Errorf("%s: line %d: kind %q with apiVersion %.80q does not exist; write kind: %s and apiVersion: %s",
			where, node.Line, written.Kind, written.GroupVersion().String(), kind.Kind, kind.GroupVersion())
	}
	object, err := r.decode(where, node, kind, written == kind)
	if err != nil {
		return fmt.Errorf("%s: %s: %w", where, kind.Kind, err)
	}

	id := identity{kind, client.ObjectKeyFromObject(object)}
	if first, ok := r.seen[id]; !ok {
		r.seen[id] = sighting{object, where}
		r.Objects = append(r.Objects, object)
	} else if !equality.Semantic.DeepEqual(first.object, object) {
		return fmt.Errorf("%s: %s %s differs from the one in %s; keep one of them", where, kind.Kind, object.GetName(), first.where)
	}
	return nil
}

func (r *Reader) decode(where string, node *yaml.Node, kind schema.GroupVersionKind, sameVersion bool) (client.Object, error) {
	var c converter
	value, err := c.value(node, false)
	if err != nil {
		return nil, err
	}
	for _, scalar := range c.unquoted {
		r.warn(where, "line %d: %.80s is read as text, but kubectl needs it in quotes", scalar.Line, scalar.Value)
	}
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	if len(data) > maxObjectSize {
		return nil, fmt.Errorf("it is larger than the %d MiB that an API server takes", maxObjectSize>>20)
	}
	blank, err := scheme.Scheme.New(kind)
	if err != nil {
		return nil, err
	}
	if err := quantity.Check(data, blank); err != nil {
		return nil, err
	}
	object := blank.(client.Object)
	unknown, err := strictjson.UnmarshalStrict(data, object, strictjson.DisallowUnknownFields)
	if err != nil {
		return nil, err
	}
	if sameVersion {
		for _, field := range unknown {
			r.warn(where, "%s: %.200v is ignored", kind.Kind, field)
		}
	}
	object.GetObjectKind().SetGroupVersionKind(kind)
	if slices.Contains(clusterScoped, kind.Kind) {
		object.SetNamespace("")
	}
	return object, validate(object)
}

// validate refuses what the API server would, where it could otherwise pass for something else.
func validate(object client.Object) error {
	if object.GetName() == "" {
		return errors.New("metadata.name is missing")
	}
	if len(validation.IsDNS1123Subdomain(object.GetName())) > 0 {
		return fmt.Errorf("metadata.name %.80q is not a valid name: use at most 253 lower-case letters, digits, - and dots", object.GetName())
	}
	if bridge, ok := object.(*infrav1.StorageBridge); ok {
		if spec := bridge.Spec; max(len(spec.Include), len(spec.Exclude), len(spec.Rename), len(spec.Overrides), len(spec.Limits.Classes)) > maxRules {
			return fmt.Errorf("include, exclude, rename, overrides and limits.classes may each have at most %d entries", maxRules)
		}
	}
	if class, ok := object.(*storagev1.StorageClass); ok {
		return validateClass(class)
	}
	return nil
}

func validateClass(class *storagev1.StorageClass) error {
	if class.Provisioner == "" {
		return errors.New("provisioner is missing")
	}
	if len(validation.IsQualifiedName(strings.ToLower(class.Provisioner))) > 0 {
		return fmt.Errorf("provisioner %.80q is not a valid name", class.Provisioner)
	}
	mode := ptr.Deref(class.VolumeBindingMode, storagev1.VolumeBindingImmediate)
	if mode != storagev1.VolumeBindingImmediate && mode != storagev1.VolumeBindingWaitForFirstConsumer {
		return fmt.Errorf("volumeBindingMode %.80q is neither Immediate nor WaitForFirstConsumer", mode)
	}
	return nil
}

func (r *Reader) warn(where, format string, args ...any) {
	r.Warnings = append(r.Warnings, where+": "+fmt.Sprintf(format, args...))
}
