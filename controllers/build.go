package controllers

import (
	"context"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/site"
)

const (
	// clustersAtOnce is how many clusters can each have Concurrency workers. It takes about three times as many that hang
	// to leave the others none.
	clustersAtOnce = 3
	// reconcileTimeout leaves room for several requests that time out. Whatever is cut short is repeated.
	reconcileTimeout = 3 * time.Minute
)

// Build finishes a controller for a kind of which a cluster has few objects.
func (s Shared) Build(b *builder.Builder, reconciler reconcile.Reconciler) (controller.Controller, error) {
	return b.WithOptions(options(s.Concurrency)).Build(reconciler)
}

// BuildForMachines finishes a controller for KubevirtMachines, of which one cluster has enough to take every worker.
func (s Shared) BuildForMachines(b *builder.Builder, c client.Reader, reconciler reconcile.Reconciler) (controller.Controller, error) {
	workers := clustersAtOnce * s.Concurrency
	limited := newLanes(reconciler, s.Concurrency, workers, func(ctx context.Context, req ctrl.Request) string {
		machine := &infrav1.KubevirtMachine{}
		if c.Get(ctx, req.NamespacedName, machine, client.UnsafeDisableDeepCopy) != nil {
			return req.String() // The reconciler meets the same error.
		}
		return req.Namespace + "/" + site.ClusterName(machine)
	})
	return b.WithOptions(options(workers)).WatchesRawSource(limited).Build(limited)
}

func options(workers int) controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: workers, ReconciliationTimeout: reconcileTimeout,
		// Far below the usual 16 minutes, which would be added to every long outage.
		RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](5*time.Millisecond, time.Minute),
	}
}
