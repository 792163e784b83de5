package storagebridge

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/problem"
)

// tenant is one pass's access to the tenant cluster. Its reads are cached.
type tenant struct {
	client.Client
	uncached   client.Client
	cluster    client.ObjectKey
	reconciler *reconciler
}

func (p *pass) connectTenant(ctx context.Context) (*tenant, error) {
	t := &tenant{cluster: client.ObjectKeyFromObject(p.cluster), reconciler: p.reconciler}
	var err error
	if t.Client, err = p.Tenants.GetClient(ctx, t.cluster); err == nil {
		t.uncached, err = p.Tenants.GetUncachedClient(ctx, t.cluster)
	}
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		return nil, problem.Waiting(infrav1.ReasonWaitingForTenant, "waiting for the API server of Cluster %s to answer", p.cluster.Name)
	}
	return t, err
}

// watch wakes the cluster's bridge when an object of the kind changes. Only a connection's first call for a kind counts.
func (t *tenant) watch(ctx context.Context, kind client.Object, predicates ...predicate.Predicate) error {
	gvk, err := t.GroupVersionKindFor(kind)
	if err != nil {
		return err
	}
	r, cluster := t.reconciler, t.cluster
	wake, enqueue := func(ctx context.Context, _ client.Object) []ctrl.Request { return r.requestsFor(ctx, cluster) }, handler.EnqueueRequestsFromMapFunc
	if _, many := kind.(*corev1.Node); many {
		enqueue = controllers.Batched
	}
	return r.Tenants.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:         fmt.Sprintf("%s-%s", name, gvk.Kind),
		Watcher:      r.controller,
		Kind:         kind,
		Predicates:   predicates,
		EventHandler: enqueue(wake),
	}))
}

// list reads all objects of a kind, and watches them from then on. Their maps and slices are shared with the cache.
func (t *tenant) list(ctx context.Context, kind client.Object, list client.ObjectList, predicates ...predicate.Predicate) error {
	if err := t.watch(ctx, kind, predicates...); err != nil {
		return err
	}
	if err := t.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("reading from the tenant: %w", err)
	}
	return nil
}

// remove deletes an object unless it has changed since it was read.
func (t *tenant) remove(ctx context.Context, obj client.Object) error {
	return client.IgnoreNotFound(t.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}))
}
