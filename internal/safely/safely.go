// Package safely makes writes that conflict with any other since the object was read, so that none rests on a stale copy.
package safely

import (
	"context"

	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Patch writes what change does to an object, and makes no request if that is nothing.
func Patch(ctx context.Context, c client.Writer, obj client.Object, change func()) error {
	before := obj.DeepCopyObject().(client.Object)
	if change(); equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return c.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
}

// Delete deletes an object as it was read. One that is gone already is no error.
func Delete(ctx context.Context, c client.Writer, obj client.Object) error {
	return client.IgnoreNotFound(c.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}))
}
