// Package tenants is a reconciler's way into tenant clusters.
package tenants

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Connector connects one controller.
type Connector struct {
	Cache      clustercache.ClusterCache
	Name       string
	Controller controller.Controller
	// OnChange says what an event in a tenant wakes.
	OnChange OnChange
}

// OnChange returns the handler for one kind in one tenant.
type OnChange func(cluster client.ObjectKey, kind client.Object) handler.EventHandler

// Wake is the OnChange of a controller that cares which tenant has changed, and not what in it.
func Wake(requests func(ctx context.Context, cluster client.ObjectKey) []ctrl.Request) OnChange {
	return func(cluster client.ObjectKey, _ client.Object) handler.EventHandler {
		return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []ctrl.Request { return requests(ctx, cluster) })
	}
}

// Tenant is one pass's access to a tenant cluster. Its own reads are cached, and those of Live are not.
type Tenant struct {
	client.Client
	Live      client.Client
	Cluster   client.ObjectKey
	connector *Connector
}

// Connect returns a wait, of which Away is true, while the tenant does not answer.
func (c *Connector) Connect(ctx context.Context, cluster client.Object) (*Tenant, error) {
	t := &Tenant{Cluster: client.ObjectKeyFromObject(cluster), connector: c}
	var err error
	if t.Client, err = c.Cache.GetClient(ctx, t.Cluster); err == nil {
		t.Live, err = c.Cache.GetUncachedClient(ctx, t.Cluster)
	}
	if err != nil {
		return nil, t.explain(err)
	}
	return t, nil
}

// Away is true if err says that there is no connection to a tenant.
func Away(err error) bool { return errors.Is(err, clustercache.ErrClusterNotConnected) }

func (t *Tenant) explain(err error) error {
	if !Away(err) {
		return err
	}
	return &problem.Problem{
		Reason: infrav1.ReasonWaitingForTenant, Cause: err,
		Message: fmt.Sprintf("waiting for the API server of Cluster %s to answer", t.Cluster.Name),
	}
}

// Watch subscribes the controller to a kind. Only a connection's first call for the kind counts.
func (t *Tenant) Watch(ctx context.Context, kind client.Object, predicates ...predicate.Predicate) error {
	gvk, err := t.GroupVersionKindFor(kind)
	if err != nil {
		return err
	}
	c := t.connector
	return t.explain(c.Cache.Watch(ctx, t.Cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: c.Name + "-" + gvk.Kind, Watcher: c.Controller, Kind: kind, Predicates: predicates, EventHandler: c.OnChange(t.Cluster, kind),
	})))
}

// All reads every object of a kind, and watches them from then on. Their maps and slices are shared with the cache.
func (t *Tenant) All(ctx context.Context, kind client.Object, into client.ObjectList, predicates ...predicate.Predicate) error {
	if err := t.Watch(ctx, kind, predicates...); err != nil {
		return err
	}
	if err := t.List(ctx, into, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("reading from Cluster %s: %w", t.Cluster.Name, err)
	}
	return nil
}
