package storagebridge

import (
	"context"
	"maps"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

const (
	name         = "storagebridge"
	clusterIndex = "storagebridge.clusterName"
)

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &infrav1.StorageBridge{}, clusterIndex, func(obj client.Object) []string {
		return []string{obj.(*infrav1.StorageBridge).Spec.ClusterName}
	})
	if err != nil {
		return err
	}
	r := &reconciler{Shared: shared, client: mgr.GetClient(), recorder: mgr.GetEventRecorder("berth"), connector: shared.Infra.Connector()}
	ofCluster := r.wake(func(obj client.Object) string { return obj.GetName() })
	ofBridge := r.wake(func(obj client.Object) string { return obj.(*infrav1.StorageBridge).Spec.ClusterName })
	r.controller, err = ctrl.NewControllerManagedBy(mgr).
		Named(name).
		WithOptions(shared.Options).
		// A change to one bridge can decide which of a cluster's bridges acts.
		Watches(&infrav1.StorageBridge{}, handler.EnqueueRequestsFromMapFunc(ofBridge)).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster), builder.WithPredicates(specOrMetadataChanged)).
		Watches(&infrav1.KubevirtCluster{}, handler.EnqueueRequestsFromMapFunc(r.wake(ownerName))).
		WatchesRawSource(shared.Tenants.GetClusterSource(name, ofCluster)).
		WatchesRawSource(r.connector).
		Build(r)
	return err
}

var specOrMetadataChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld, e.ObjectNew
	return before.GetGeneration() != after.GetGeneration() || !maps.Equal(before.GetAnnotations(), after.GetAnnotations()) ||
		!maps.Equal(before.GetLabels(), after.GetLabels())
}}

func ownerName(obj client.Object) string { return controllers.ClusterName(obj) }

// wake maps an object to the bridges of the cluster that it belongs to.
func (r *reconciler) wake(clusterName func(client.Object) string) handler.MapFunc {
	return func(ctx context.Context, obj client.Object) []ctrl.Request {
		requests := r.requestsFor(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: clusterName(obj)})
		if _, isBridge := obj.(*infrav1.StorageBridge); isBridge {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(obj)}) // It may be gone.
		}
		return requests
	}
}

func (r *reconciler) requestsFor(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	bridges, err := r.bridgesOf(ctx, cluster)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the StorageBridges of a cluster", "cluster", cluster)
	}
	var requests []ctrl.Request
	for i := range bridges {
		requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(&bridges[i])})
	}
	return requests
}

// bridgesOf returns objects that are shared with the cache.
func (r *reconciler) bridgesOf(ctx context.Context, cluster client.ObjectKey) ([]infrav1.StorageBridge, error) {
	var bridges infrav1.StorageBridgeList
	err := r.client.List(ctx, &bridges, client.InNamespace(cluster.Namespace), client.MatchingFields{clusterIndex: cluster.Name}, client.UnsafeDisableDeepCopy)
	return bridges.Items, err
}
