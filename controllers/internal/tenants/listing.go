package tenants

import (
	"context"
	"errors"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/capi-berth/berth/internal/scheme"
)

var codecs = serializer.NewCodecFactory(scheme.Scheme)

// listing is one attempt to hold a scope in memory. It is client-go's plain informer, since a tenant has a dozen, and
// controller-runtime's cache takes twice the goroutines and a buffer for each handler.
type listing struct {
	store    toolscache.Store
	informer toolscache.Controller
	resource schema.GroupResource
	lifetime context.Context
}

// list starts a listing, which the budget may end.
func (w *watch) list() (*listing, error) {
	source, resource, err := w.source()
	if err != nil {
		return nil, err
	}
	lifetime, end := context.WithCancel(w.connection.lifetime)
	l, account := &listing{resource: resource, lifetime: lifetime}, w.connection.budget.open(lifetime, end)
	l.store, l.informer = toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ObjectType: w.kind,
		ListerWatcher: &toolscache.ListWatch{
			WatchFuncWithContext: source.WatchWithContext,
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				list, err := source.ListWithContext(ctx, options)
				if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
					end()
				}
				return list, err
			},
		},
		Transform: func(item any) (any, error) { return account.charge(trim(item.(client.Object))), nil },
		Handler:   w.handler(l, account),
	})
	go l.informer.RunWithContext(lifetime)
	return l, nil
}

// handler passes a listing's events on, and refunds the objects that have left it.
func (w *watch) handler(l *listing, account *account) toolscache.ResourceEventHandler {
	return toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(item any) { w.tell(l, nil, item.(client.Object)) },
		UpdateFunc: func(old, item any) {
			before, after := old.(client.Object), item.(client.Object)
			// After a gap in the watch, an object that was deleted and made again comes as an update.
			if before.GetUID() != after.GetUID() {
				account.refund(before)
			}
			w.tell(l, before, after)
		},
		DeleteFunc: func(item any) {
			if tombstone, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
				item = tombstone.Obj
			}
			account.refund(item.(client.Object))
			w.tell(l, item.(client.Object), nil)
		},
	}
}

func (w *watch) source() (_ *toolscache.ListWatch, none schema.GroupResource, _ error) {
	c := w.connection
	gvk, err := c.live.GroupVersionKindFor(w.kind)
	if err != nil {
		return nil, none, err
	}
	mapping, err := c.live.RESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return nil, none, err
	}
	streams, err := apiutil.RESTClientForGVK(gvk, false, false, c.config, codecs, c.streams)
	if err != nil {
		return nil, none, err
	}
	selector := fields.Everything()
	if w.name.Name != "" {
		selector = fields.OneTermEqualSelector(metav1.ObjectNameField, w.name.Name)
	}
	return toolscache.NewListWatchFromClient(streams, mapping.Resource.Resource, w.name.Namespace, selector), mapping.Resource.GroupResource(), nil
}

func (l *listing) awaitFull(ctx context.Context) bool {
	return l.informer.HasSynced() || toolscache.WaitFor(ctx, "", l.informer.HasSyncedChecker())
}

// get copies one object.
func (l *listing) get(name client.ObjectKey, into client.Object) error {
	item, found, err := l.store.GetByKey(toolscache.NewObjectName(name.Namespace, name.Name).String())
	if err != nil {
		return err
	}
	if !found {
		return apierrors.NewNotFound(l.resource, name.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(item.(runtime.Object).DeepCopyObject()).Elem())
	return nil
}

func (l *listing) all(into client.ObjectList, shared bool) error {
	items := l.store.List()
	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		if objects[i] = item.(runtime.Object); !shared {
			objects[i] = objects[i].DeepCopyObject()
		}
	}
	return meta.SetList(into, objects)
}
