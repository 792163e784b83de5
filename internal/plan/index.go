package plan

import (
	"cmp"
	"reflect"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// index finds objects by type and name.
type index struct {
	// sorted keeps the plan independent of the order of the input.
	sorted map[reflect.Type][]client.Object
	named  map[typedName][]client.Object
}

type typedName struct {
	kind reflect.Type
	name string
}

func newIndex(objects []client.Object) index {
	x := index{sorted: map[reflect.Type][]client.Object{}, named: map[typedName][]client.Object{}}
	for _, object := range slices.SortedFunc(slices.Values(objects), func(a, b client.Object) int {
		return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
	}) {
		key := typedName{reflect.TypeOf(object), object.GetName()}
		x.sorted[key.kind] = append(x.sorted[key.kind], object)
		x.named[key] = append(x.named[key], object)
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
	for _, want := range []string{namespace, ""} {
		if i := slices.IndexFunc(candidates, func(c client.Object) bool { return c.GetNamespace() == want }); i >= 0 {
			return candidates[i].(T), true
		}
	}
	if namespace == "" && len(candidates) == 1 {
		return candidates[0].(T), true
	}
	var none T
	return none, false
}
