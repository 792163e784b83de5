package relocation

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/record"
)

// Setup adds the reconciler to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	base, b := shared.NewBase(mgr, "relocation")
	r := &reconciler{base}
	r.WatchTenants(b, controllers.ByKey(r.openRequests), tenants.Wake(r.openRequests))
	// A request that has ended reports a pause too, and so must hear of its end.
	allOfCluster := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, cluster client.Object) []ctrl.Request {
		return r.requests(ctx, cluster.GetNamespace(), func(request *infrav1.VolumeRelocation) bool { return names(request, cluster.GetName()) })
	})
	ofNamespace := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, obj client.Object) []ctrl.Request {
		return r.requests(ctx, obj.GetNamespace(), open)
	})
	b.For(&infrav1.VolumeRelocation{}).
		// One request may wait for another to go away.
		Watches(&infrav1.VolumeRelocation{}, ofNamespace, controllers.SpecOrAnnotationsChanged).
		Watches(&infrav1.StorageBridge{}, ofNamespace, controllers.SpecOrAnnotationsChanged).
		Watches(&clusterv1.Cluster{}, allOfCluster, controllers.SpecOrAnnotationsChanged)
	return r.Build(b, r)
}

// openRequests returns the requests that still have business with a cluster.
func (r *reconciler) openRequests(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	return r.requests(ctx, cluster.Namespace, func(request *infrav1.VolumeRelocation) bool { return names(request, cluster.Name) && open(request) })
}

func (r *reconciler) requests(ctx context.Context, namespace string, wanted func(*infrav1.VolumeRelocation) bool) (requests []ctrl.Request) {
	var list infrav1.VolumeRelocationList
	if err := r.Client.List(ctx, &list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing VolumeRelocations", "namespace", namespace)
	}
	for i := range list.Items {
		if request := &list.Items[i]; wanted(request) {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(request)})
		}
	}
	return requests
}

func names(request *infrav1.VolumeRelocation, cluster string) bool {
	return string(request.Spec.SourceCluster) == cluster || string(request.Spec.TargetCluster) == cluster
}

func open(request *infrav1.VolumeRelocation) bool {
	if controllerutil.ContainsFinalizer(request, infrav1.RelocationFinalizer) {
		return true
	}
	selection, _ := record.ReadSelection(request)
	return selection == nil
}
