package infracluster

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Access is one user's access to a namespace of an infra cluster.
type Access struct {
	*Connection
	// Borrowed is true if the credential is another namespace's. Its user then has only what Berth does on its behalf.
	Borrowed   bool
	subscriber *subscriber
	home       string
}

// Live reads a kind from the API server.
type Live[T client.Object] interface {
	Fetch(ctx context.Context, name string) (T, error)
}

// View reads one kind in the connection's namespace. An absent object is a NotFound API error.
type View[T client.Object] struct {
	infra *Access
	kind  *kind
}

// Get returns a copy of the cached object, and subscribes to it whether it exists or not.
func (v View[T]) Get(ctx context.Context, name string) (T, error) {
	obj, err := v.Peek(ctx, name)
	if err != nil {
		return obj, err
	}
	return obj.DeepCopyObject().(T), nil
}

// Peek is Get for a caller that changes nothing: the object is shared with the cache.
func (v View[T]) Peek(ctx context.Context, name string) (T, error) {
	var none T
	cached := v.infra.cacheOf(v.kind)
	cached.subscribers.addName(v.infra.subscriber, name)
	if err := cached.usable(ctx); err != nil {
		return none, err
	}
	item, found, err := cached.store.GetByKey(cache.NewObjectName(v.namespace(), name).String())
	if err != nil {
		return none, err
	}
	if !found {
		return none, apierrors.NewNotFound(v.kind.resource.GroupResource(), name)
	}
	return item.(T), nil
}

// List returns the cached objects that match, by name, and subscribes to the selector. They are shared with the
// cache: copy one before changing it.
func (v View[T]) List(ctx context.Context, selector labels.Selector) ([]T, error) {
	cached := v.infra.cacheOf(v.kind)
	cached.subscribers.addSelector(v.infra.subscriber, selector)
	if err := cached.usable(ctx); err != nil {
		return nil, err
	}
	var objects []T
	for _, item := range cached.store.List() {
		if obj := item.(T); selector.Matches(labels.Set(obj.GetLabels())) {
			objects = append(objects, obj)
		}
	}
	slices.SortFunc(objects, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
	return objects, nil
}

// Confirm is Get, but asks the API server before it reports an object absent.
func (v View[T]) Confirm(ctx context.Context, name string) (T, error) {
	obj, err := v.Get(ctx, name)
	if apierrors.IsNotFound(err) {
		return v.Fetch(ctx, name)
	}
	return obj, err
}

// Fetch asks the API server, and subscribes to nothing.
func (v View[T]) Fetch(ctx context.Context, name string) (T, error) {
	obj := v.kind.object.DeepCopyObject().(T)
	if err := v.infra.client.Get(ctx, client.ObjectKey{Namespace: v.namespace(), Name: name}, obj); err != nil {
		var none T
		return none, err
	}
	return obj, nil
}

func (v View[T]) namespace() string { return v.infra.namespaceOf(v.kind) }
