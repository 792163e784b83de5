package retention

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

const (
	name         = "retention"
	clusterIndex = "retention.clusterName"
)

// Setup adds the reconcilers to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &infrav1.StorageBridge{}, clusterIndex, func(obj client.Object) []string {
		return []string{clusterOf(obj.(*infrav1.StorageBridge))}
	})
	if err != nil {
		return err
	}
	held, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), DefaultNamespaces: maps.Clone(shared.Namespaces),
		DefaultLabelSelector: labels.SelectorFromValidatedSet(labels.Set{infrav1.HeldLabel: "true"}),
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(held); err != nil {
		return err
	}
	r := &reconciler{
		Shared: shared, client: mgr.GetClient(), held: held, uncached: mgr.GetAPIReader(),
		recorder: mgr.GetEventRecorder("berth"), connector: shared.Infra.Connector(),
	}
	ofCluster := func(ctx context.Context, cluster client.Object) []ctrl.Request {
		return r.requestsFor(ctx, client.ObjectKeyFromObject(cluster))
	}
	b := ctrl.NewControllerManagedBy(mgr).
		Named(name).
		For(&infrav1.StorageBridge{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster)).
		WatchesRawSource(shared.Tenants.GetClusterSource(name, ofCluster)).
		WatchesRawSource(r.connector)
	r.controller, err = shared.Build(b, r, controllers.OwnLane)
	if err != nil {
		return err
	}
	if err := (&releaser{r, &clusterv1.Cluster{}, mgr.GetCache(), clusterOf}).setup(mgr, "cluster"); err != nil {
		return err
	}
	return (&releaser{r, secretMeta(), held, credentialOf}).setup(mgr, "credential")
}

func secretMeta() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: corev1.SchemeGroupVersion.String(), Kind: "Secret"}}
}

func (r *reconciler) requestsFor(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	var bridges infrav1.StorageBridgeList
	err := r.client.List(ctx, &bridges, client.InNamespace(cluster.Namespace), client.MatchingFields{clusterIndex: cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the StorageBridges of a cluster", "cluster", cluster)
	}
	requests := make([]ctrl.Request, len(bridges.Items))
	for i := range bridges.Items {
		requests[i].NamespacedName = client.ObjectKeyFromObject(&bridges.Items[i])
	}
	return requests
}
