// Package loop holds what the simulator's controllers share: how they are built, woken and how they write.
package loop

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// New begins a controller. Its retries are much quicker than a real one's, so that tests do not wait for a back-off.
func New(mgr manager.Manager, name string, kind client.Object) *builder.Builder {
	return builder.ControllerManagedBy(mgr).Named(name).For(kind).WithOptions(controller.Options{
		MaxConcurrentReconciles: 8,
		CacheSyncTimeout:        5 * time.Minute,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](20*time.Millisecond, 2*time.Second),
	})
}

// Func reconciles an object that exists, and says when to look again if no event will.
type Func[T client.Object] func(context.Context, T) (time.Duration, error)

// Reconcile implements reconcile.ObjectReconciler.
func (f Func[T]) Reconcile(ctx context.Context, obj T) (reconcile.Result, error) {
	after, err := f(ctx, obj)
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: after}, nil
}

// Timed makes a reconciler of f.
func Timed[T client.Object](c client.Client, f Func[T]) reconcile.Reconciler {
	return reconcile.AsReconciler(c, f)
}

// Each makes a reconciler of a function that only events wake.
func Each[T client.Object](c client.Client, f func(context.Context, T) error) reconcile.Reconciler {
	return Timed(c, func(ctx context.Context, obj T) (time.Duration, error) { return 0, f(ctx, obj) })
}

// Named wakes the object, in the event's namespace, whose name the function gives.
func Named(name func(client.Object) string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, obj client.Object) []reconcile.Request {
		if name(obj) == "" {
			return nil
		}
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: obj.GetNamespace(), Name: name(obj)}}}
	})
}

// Indexed wakes the objects, in the event's namespace, that the index lists under the event's name.
func Indexed(c client.Reader, kind client.ObjectList, index string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []reconcile.Request {
		return requests(ctx, c, kind, client.InNamespace(obj.GetNamespace()), client.MatchingFields{index: obj.GetName()})
	})
}

// All wakes every object of a kind.
func All(c client.Reader, kind client.ObjectList) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		return requests(ctx, c, kind)
	})
}

func requests(ctx context.Context, c client.Reader, kind client.ObjectList, opts ...client.ListOption) []reconcile.Request {
	var found []reconcile.Request
	list := kind.DeepCopyObject().(client.ObjectList)
	err := c.List(ctx, list, append(opts, client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(item runtime.Object) error {
			found = append(found, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(item.(client.Object))})
			return nil
		})
	}
	if err != nil {
		log.FromContext(ctx).Error(err, "Cannot tell which objects an event concerns")
	}
	return found
}

// Find gets an object, and returns nil if there is none.
func Find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, c client.Reader, namespace, name string) (P, error) {
	obj := P(new(T))
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}

// Save writes what changed since before, if anything did, and fails if somebody else wrote meanwhile.
func Save(ctx context.Context, c client.Client, before, obj client.Object, opts ...client.PatchOption) error {
	if equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), opts...)
}

// SaveStatus is Save for the status subresource.
func SaveStatus(ctx context.Context, c client.Client, before, obj client.Object, opts ...client.SubResourcePatchOption) error {
	if equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return c.Status().Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}), opts...)
}

// Hold puts a finalizer on the object.
func Hold(ctx context.Context, c client.Client, obj client.Object, finalizer string) error {
	before := obj.DeepCopyObject().(client.Object)
	controllerutil.AddFinalizer(obj, finalizer)
	return Save(ctx, c, before, obj)
}

// Release takes a finalizer off the object.
func Release(ctx context.Context, c client.Client, obj client.Object, finalizer string) error {
	before := obj.DeepCopyObject().(client.Object)
	controllerutil.RemoveFinalizer(obj, finalizer)
	return client.IgnoreNotFound(Save(ctx, c, before, obj))
}

// Create creates the objects that do not exist yet.
func Create(ctx context.Context, c client.Client, objects ...client.Object) error {
	for _, obj := range objects {
		if err := client.IgnoreAlreadyExists(c.Create(ctx, obj)); err != nil {
			return err
		}
	}
	return nil
}

// Delete deletes this very object, never a later one of the same name.
func Delete(ctx context.Context, c client.Client, obj client.Object, opts ...client.DeleteOption) error {
	if obj.GetDeletionTimestamp() != nil && len(opts) == 0 {
		return nil
	}
	return client.IgnoreNotFound(c.Delete(ctx, obj, append(opts, client.Preconditions{UID: new(obj.GetUID())})...))
}
