// Package tenants is a reconciler's way into tenant clusters. A tenant's admins are not trusted, so it bounds the memory
// that each tenant takes, and how often Berth can be made to write there.
package tenants

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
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
	*Pool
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

// Tenant is one pass's access to a tenant cluster. Its own reads are cached, and those of Live are not. The cache has
// only what trim leaves of an object, so patch one rather than update it.
type Tenant struct {
	client.Client
	Live       client.Client
	Cluster    client.ObjectKey
	connector  *Connector
	connection *connection
}

// Connect returns a wait, of which Away is true, while the tenant does not answer.
func (c *Connector) Connect(cluster client.Object) (*Tenant, error) {
	key := client.ObjectKeyFromObject(cluster)
	conn, err := c.connection(key)
	if err != nil {
		return nil, err
	}
	return &Tenant{Client: cached{conn.live, conn}, Live: conn.live, Cluster: key, connector: c, connection: conn}, nil
}

// Config returns how the tenant is reached.
func (t *Tenant) Config() *rest.Config { return rest.CopyConfig(t.connection.config) }

var errAway = errors.New("there is no connection to the tenant")

// Away is true if err says that there is no connection to a tenant.
func Away(err error) bool { return errors.Is(err, errAway) }

func away(cluster client.ObjectKey) error {
	return &problem.Problem{
		Reason: infrav1.ReasonWaitingForTenant, Cause: errAway,
		Message: fmt.Sprintf("waiting for the API server of Cluster %s to answer", cluster.Name),
	}
}

// Watch subscribes the controller to a kind. Only a connection's first call for the kind counts.
func (t *Tenant) Watch(kind client.Object, predicates ...predicate.Predicate) error {
	_, err := t.subscribe(kind, client.ObjectKey{}, predicates)
	return err
}

func (t *Tenant) subscribe(kind client.Object, name client.ObjectKey, predicates []predicate.Predicate) (*watch, error) {
	w, err := t.connection.watch(kind, name)
	if err != nil {
		return nil, err
	}
	return w, w.subscribe(t.connector, predicates)
}

// WatchFor is Watch for a caller that waits for an object to go. It is false while the watch has yet to show the object, as
// it may then never tell of the deletion. It does not wait for the first list.
func (t *Tenant) WatchFor(obj client.Object, predicates ...predicate.Predicate) (bool, error) {
	w, err := t.subscribe(obj, client.ObjectKey{}, predicates)
	return err == nil && w.has(obj), err
}

// All reads every object of a kind, and watches them from then on. Their maps and slices are shared with the cache.
func (t *Tenant) All(ctx context.Context, kind client.Object, into client.ObjectList, predicates ...predicate.Predicate) error {
	if err := t.Watch(kind, predicates...); err != nil {
		return err
	}
	if err := t.List(ctx, into, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("reading from Cluster %s: %w", t.Cluster.Name, err)
	}
	return nil
}

// One reads an object, and watches it and no other of its kind from then on.
func (t *Tenant) One(ctx context.Context, name client.ObjectKey, into client.Object) error {
	w, err := t.subscribe(into, name, nil)
	if err != nil {
		return err
	}
	return w.read(ctx, func(l *listing) error { return l.get(name, into) })
}

// cached reads from the watches of whole kinds.
type cached struct {
	client.Client
	connection *connection
}

func (c cached) Get(ctx context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	w, err := c.connection.watch(obj, client.ObjectKey{})
	if err != nil {
		return err
	}
	return w.read(ctx, func(l *listing) error { return l.get(key, obj) })
}

func (c cached) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	asked := (&client.ListOptions{}).ApplyOptions(options)
	if asked.Namespace != "" || asked.LabelSelector != nil || asked.FieldSelector != nil {
		return errors.New("a tenant's cache lists only whole kinds")
	}
	items, err := meta.GetItemsPtr(list)
	if err != nil {
		return err
	}
	w, err := c.connection.watch(reflect.New(reflect.TypeOf(items).Elem().Elem()).Interface().(client.Object), client.ObjectKey{})
	if err != nil {
		return err
	}
	return w.read(ctx, func(l *listing) error { return l.all(list, ptr.Deref(asked.UnsafeDisableDeepCopy, false)) })
}
