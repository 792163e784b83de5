// Package logged gives each act on a cluster one log line.
package logged

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client logs what it has made, replaced or deleted. It does not log a patch, whose meaning only its caller knows.
type Client struct {
	client.Client
	// In says which cluster it is: management, infra or tenant.
	In string
}

// Create implements client.Writer.
func (c Client) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	err := c.Client.Create(ctx, obj, options...)
	if slices.Contains((&client.CreateOptions{}).ApplyOptions(options).DryRun, metav1.DryRunAll) {
		return err
	}
	return c.log(ctx, "Created", obj, err)
}

// Update implements client.Writer.
func (c Client) Update(ctx context.Context, obj client.Object, options ...client.UpdateOption) error {
	return c.log(ctx, "Updated", obj, c.Client.Update(ctx, obj, options...))
}

// Apply takes what package apply sends, which is an unstructured object.
func (c Client) Apply(ctx context.Context, configuration runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	return c.log(ctx, "Applied", configuration.(client.Object), c.Client.Apply(ctx, configuration, options...))
}

// Delete implements client.Writer.
func (c Client) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	return c.log(ctx, "Deleted", obj, c.Client.Delete(ctx, obj, options...))
}

func (c Client) log(ctx context.Context, verb string, obj client.Object, err error) error {
	if err == nil {
		gvk, _ := c.GroupVersionKindFor(obj) // The write has needed it too.
		klog.FromContext(ctx).WithCallDepth(2).Info(verb+" "+gvk.Kind, "in", c.In, "object", klog.KObj(obj))
	}
	return err
}
