package controllers

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Requests returns a request for each cached object of the list's kind that the options select.
func Requests(ctx context.Context, c client.Reader, list client.ObjectList, options ...client.ListOption) []ctrl.Request {
	var requests []ctrl.Request
	err := c.List(ctx, list, append(options, client.UnsafeDisableDeepCopy)...)
	if err == nil {
		err = meta.EachListItem(list, func(obj runtime.Object) error {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(obj.(client.Object))})
			return nil
		})
	}
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the objects to wake", "kind", fmt.Sprintf("%T", list))
	}
	return requests
}

const bridgeIndex = "spec.clusterName"

func indexBridges(ctx context.Context, mgr ctrl.Manager) error {
	return mgr.GetFieldIndexer().IndexField(ctx, &infrav1.StorageBridge{}, bridgeIndex, func(obj client.Object) []string {
		return []string{obj.(*infrav1.StorageBridge).Spec.ClusterName}
	})
}

// OfCluster selects the cached StorageBridges that name a cluster.
func OfCluster(cluster client.ObjectKey) client.ListOption {
	return &client.ListOptions{Namespace: cluster.Namespace, FieldSelector: fields.OneTermEqualSelector(bridgeIndex, cluster.Name)}
}

// BridgesOf returns a request for each StorageBridge of a cluster.
func (b *Base) BridgesOf(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	return Requests(ctx, b.Client, &infrav1.StorageBridgeList{}, OfCluster(cluster))
}

// InfraClusterOf returns a request for the KubevirtCluster of a Cluster.
func InfraClusterOf(_ context.Context, cluster client.Object) []ctrl.Request {
	ref := cluster.(*clusterv1.Cluster).Spec.InfrastructureRef
	if ref.Kind != infrav1.ClusterKind {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.GetNamespace(), Name: ref.Name}}}
}

// InfraClusterNamedBy is InfraClusterOf for a Cluster that is known by its name.
func (b *Base) InfraClusterNamedBy(ctx context.Context, name client.ObjectKey) []ctrl.Request {
	cluster := &clusterv1.Cluster{}
	if b.Client.Get(ctx, name, cluster, client.UnsafeDisableDeepCopy) != nil {
		return nil // Its coming wakes the KubevirtCluster.
	}
	return InfraClusterOf(ctx, cluster)
}

// ByKey is for requests that depend only on the name of what has changed.
func ByKey(requests func(context.Context, client.ObjectKey) []ctrl.Request) handler.MapFunc {
	return func(ctx context.Context, obj client.Object) []ctrl.Request {
		return requests(ctx, client.ObjectKeyFromObject(obj))
	}
}

// SpecOrAnnotationsChanged keeps changes of a status from waking anything. Annotations hold the IDs, pins and records.
var SpecOrAnnotationsChanged = builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))

// batchWindow makes the cost of a scale-up depend on how long it takes, and not on the square of its size.
const batchWindow = time.Second

// Batched is EnqueueRequestsFromMapFunc for a reconciler that reads all objects of a kind whenever one changes.
func Batched(wake handler.MapFunc) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	add := func(ctx context.Context, obj client.Object, q queue) {
		for _, req := range wake(ctx, obj) {
			q.AddAfter(req, batchWindow)
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, e.Object, q) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			add(ctx, e.ObjectOld, q)
			add(ctx, e.ObjectNew, q)
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, e.Object, q) },
	}
}
