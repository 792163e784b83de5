package plan

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// index finds objects by type and name.
type index struct {
	// sorted keeps the plan independent of the order of the input.
	sorted map[reflect.Type][]client.Object
	named  map[typedName]map[string]client.Object // Then by namespace.
}

type typedName struct {
	kind reflect.Type
	name string
}

func newIndex(objects []client.Object) index {
	x := index{sorted: map[reflect.Type][]client.Object{}, named: map[typedName]map[string]client.Object{}}
	for _, object := range slices.SortedFunc(slices.Values(objects), func(a, b client.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	}) {
		key := typedName{reflect.TypeOf(object), object.GetName()}
		x.sorted[key.kind] = append(x.sorted[key.kind], object)
		if x.named[key] == nil {
			x.named[key] = map[string]client.Object{}
		}
		x.named[key][object.GetNamespace()] = object
	}
	return x
}

func all[T client.Object](x index) []T {
	var objects []T
	for _, object := range x.sorted[reflect.TypeFor[T]()] {
		objects = append(objects, object.(T))
	}
	return objects
}

// get finds one object. Files often leave the namespace to kubectl, so a missing one, on either side, matches any other
// as long as that leaves no doubt.
func get[T client.Object](x index, namespace, name string) (T, bool) {
	candidates := x.named[typedName{reflect.TypeFor[T](), name}]
	found := cmp.Or(candidates[namespace], candidates[""])
	if namespace == "" && len(candidates) == 1 {
		found = slices.Collect(maps.Values(candidates))[0]
	}
	object, ok := found.(T)
	return object, ok
}
