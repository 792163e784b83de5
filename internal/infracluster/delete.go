package infracluster

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Delete deletes the very object that was read, and never a later one of its name. One that is gone, or on its way, is
// no error.
func (c *Connection) Delete(ctx context.Context, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(c.client.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())}))
}
