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
)

// Build finishes a controller, whose objects wait for no cluster but those of their own lane.
func (s Shared) Build(b *builder.Builder, reconciler reconcile.Reconciler, laneOf LaneFunc) (controller.Controller, error) {
	isolated := newLanes(reconciler, laneOf, s.Concurrency)
	return b.WithOptions(controller.Options{MaxConcurrentReconciles: s.Concurrency, RateLimiter: newBackoff()}).WatchesRawSource(isolated).Build(isolated)
}

// newBackoff stays far below the usual 16 minutes, which would be added to every long outage.
func newBackoff() workqueue.TypedRateLimiter[ctrl.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[ctrl.Request](5*time.Millisecond, time.Minute)
}

// OwnLane is for kinds of which a cluster has few.
func OwnLane(_ context.Context, req ctrl.Request) string { return req.String() }

// MachineLane gives the KubevirtMachines of each cluster one lane.
func MachineLane(c client.Reader) LaneFunc {
	return func(ctx context.Context, req ctrl.Request) string {
		machine := &infrav1.KubevirtMachine{}
		if c.Get(ctx, req.NamespacedName, machine, client.UnsafeDisableDeepCopy) != nil {
			return req.String() // The reconciler meets the same error.
		}
		return req.Namespace + "/" + ClusterName(machine)
	}
}
