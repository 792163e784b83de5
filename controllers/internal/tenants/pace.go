package tenants

import (
	"context"
	"strings"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

const (
	// An object may be written writeBurst times at once, and then once in each writeInterval. No change of ours takes as many.
	writeBurst    = 30
	writeInterval = 20 * time.Second
	// pacedObjects bounds the memory of objects that were written once.
	pacedObjects = 1024
)

// paced stops a fight with a tenant's webhook or controller, in which each write of ours brings about the next.
type paced struct {
	client.Client
	limiters *lru.Cache
}

func newPaced(c client.Client) paced { return paced{c, lru.New(pacedObjects)} }

// write counts only what succeeds. It needs room for several writes if others must follow it.
func (p paced) write(obj client.Object, room float64, write func() error) error {
	gvk, err := p.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	name := gvk.Kind + " " + strings.TrimPrefix(client.ObjectKeyFromObject(obj).String(), "/")
	known, _ := p.limiters.Get(name)
	limiter, ok := known.(*rate.Limiter)
	if !ok {
		limiter = rate.NewLimiter(rate.Every(writeInterval), writeBurst)
		p.limiters.Add(name, limiter)
	}
	if limiter.Tokens() < room {
		return problem.Unwatched(infrav1.ReasonTenantInterferes, "something in the tenant, such as a webhook or a controller, keeps undoing what Berth writes to %s; stop that", name)
	}
	if err = write(); err == nil {
		limiter.Allow()
	}
	return err
}

func (p paced) Create(ctx context.Context, obj client.Object, options ...client.CreateOption) error {
	if len((&client.CreateOptions{}).ApplyOptions(options).DryRun) > 0 {
		return p.Client.Create(ctx, obj, options...)
	}
	return p.write(obj, 1, func() error { return p.Client.Create(ctx, obj, options...) })
}

func (p paced) Update(ctx context.Context, obj client.Object, options ...client.UpdateOption) error {
	return p.write(obj, 1, func() error { return p.Client.Update(ctx, obj, options...) })
}

func (p paced) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.PatchOption) error {
	return p.write(obj, 1, func() error { return p.Client.Patch(ctx, obj, patch, options...) })
}

// Apply takes what package apply sends, which is an unstructured object.
func (p paced) Apply(ctx context.Context, configuration runtime.ApplyConfiguration, options ...client.ApplyOption) error {
	return p.write(configuration.(client.Object), 1, func() error { return p.Client.Apply(ctx, configuration, options...) })
}

// Delete leaves room to make the object anew.
func (p paced) Delete(ctx context.Context, obj client.Object, options ...client.DeleteOption) error {
	return p.write(obj, 2, func() error { return p.Client.Delete(ctx, obj, options...) })
}

func (p paced) Status() client.SubResourceWriter { return pacedStatus{p.Client.Status(), p} }

type pacedStatus struct {
	client.SubResourceWriter
	paced paced
}

func (s pacedStatus) Patch(ctx context.Context, obj client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
	return s.paced.write(obj, 1, func() error { return s.SubResourceWriter.Patch(ctx, obj, patch, options...) })
}
