package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

const (
	// clustersAtOnce is how many clusters can each have Concurrency workers. As a lane takes no more workers than it leaves
	// idle, eight clusters must hang, at the default Concurrency, before the others get none.
	clustersAtOnce = 3
	// reconcileTimeout leaves room for several requests that time out. Whatever is cut short is repeated.
	reconcileTimeout = 3 * time.Minute
)

// Base is what one reconciler needs of the manager.
type Base struct {
	Shared
	// Client reads from the manager's cache, and Live past it.
	Client   client.Client
	Live     client.Reader
	Recorder events.EventRecorder
	Reports  *report.Reporter
	// Connector and Tenants wake an object when something that it has read there changes.
	Connector *infracluster.Connector
	Tenants   *tenants.Connector
}

// NewBase also returns the builder of the reconciler's controller, for Build or BuildForMachines to finish.
func (s Shared) NewBase(mgr ctrl.Manager, name string) (*Base, *builder.Builder) {
	base := &Base{
		Shared: s, Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Recorder: mgr.GetEventRecorder("berth"),
		Reports: report.New(mgr, s.Clock), Connector: s.Infra.Connector(), Tenants: &tenants.Connector{Pool: s.Tenants, Name: name},
	}
	return base, ctrl.NewControllerManagedBy(mgr).Named(name).WatchesRawSource(base.Connector)
}

// WatchTenants says what a tenant's coming and going wakes, and what a change in it does.
func (b *Base) WatchTenants(in *builder.Builder, ofCluster handler.MapFunc, onChange tenants.OnChange) {
	b.Tenants.OnChange = onChange
	in.WatchesRawSource(b.Tenants.Changes(ofCluster))
}

// Build finishes a controller for a kind of which a cluster has few objects.
func (b *Base) Build(in *builder.Builder, reconciler reconcile.Reconciler) (err error) {
	b.Tenants.Controller, err = in.WithOptions(options(b.Concurrency)).Build(reconciler)
	return err
}

// BuildForMachines finishes a controller for KubevirtMachines, of which one cluster has enough to take every worker.
func (b *Base) BuildForMachines(in *builder.Builder, reconciler reconcile.Reconciler) (err error) {
	workers := clustersAtOnce * b.Concurrency
	all := newLanes(reconciler, b.Concurrency, workers, b.byCluster(func(*infrav1.KubevirtMachine) bool { return true }))
	// New machines first pass a narrower lane, or a burst of them would hold up every report on the VMs that exist.
	isNew := func(machine *infrav1.KubevirtMachine) bool { return machine.Spec.ProviderID == "" }
	limited := newLanes(all, (b.Concurrency+1)/2, workers, b.byCluster(isNew))
	b.Tenants.Controller, err = in.WithOptions(options(workers)).WatchesRawSource(all).WatchesRawSource(limited).Build(limited)
	return err
}

// byCluster names a lane for each cluster, which only the selected machines take.
func (b *Base) byCluster(selected func(*infrav1.KubevirtMachine) bool) func(context.Context, ctrl.Request) string {
	return func(ctx context.Context, req ctrl.Request) string {
		machine := &infrav1.KubevirtMachine{}
		// An error is left to the reconciler, which meets the same.
		if b.Client.Get(ctx, req.NamespacedName, machine, client.UnsafeDisableDeepCopy) != nil || !selected(machine) {
			return noLane
		}
		return req.Namespace + "/" + site.ClusterName(machine)
	}
}

func options(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers, ReconciliationTimeout: reconcileTimeout,
		// Far below the usual 16 minutes, which would be added to every long outage.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](5*time.Millisecond, time.Minute),
	}
}

// Get reads the object of a request, and reports whether there is anything to do: it is there, is this manager's, and is
// not older than the reconciler's last write.
func (b *Base) Get(ctx context.Context, req ctrl.Request, obj client.Object) (bool, error) {
	err := b.Client.Get(ctx, req.NamespacedName, obj)
	skipped := err != nil || b.Skips(obj)
	// A KubevirtCluster that another provider manages is not skipped, as Berth still has its readiness and its network to see to.
	if _, isMachine := obj.(*infrav1.KubevirtMachine); isMachine && annotations.IsExternallyManaged(obj) {
		skipped = true
	}
	if skipped {
		b.Connector.Release(req.NamespacedName)
	}
	return !skipped && !b.Reports.Outdated(obj), client.IgnoreNotFound(err)
}
