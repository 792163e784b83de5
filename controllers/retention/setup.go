package retention

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
)

const name = "retention"

// Setup adds the reconcilers to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	if err := shared.IndexBridges(); err != nil {
		return err
	}
	r := &reconciler{
		Shared: shared, client: mgr.GetClient(), uncached: mgr.GetAPIReader(),
		recorder: mgr.GetEventRecorder("berth"), connector: shared.Infra.Connector(), reports: report.New(mgr, shared.Clock),
	}
	r.tenants = &tenants.Connector{Pool: shared.Tenants, Name: name, OnChange: tenants.Wake(r.requestsFor)}
	ofCluster := func(ctx context.Context, cluster client.Object) []ctrl.Request {
		return r.requestsFor(ctx, client.ObjectKeyFromObject(cluster))
	}
	b := ctrl.NewControllerManagedBy(mgr).
		Named(name).
		For(&infrav1.StorageBridge{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster)).
		WatchesRawSource(shared.Tenants.GetClusterSource(name, ofCluster)).
		WatchesRawSource(r.connector)
	var err error
	if r.tenants.Controller, err = shared.Build(b, r); err != nil {
		return err
	}
	return releaser{r}.setup(mgr)
}

func (r *reconciler) requestsFor(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	return controllers.Requests(ctx, r.client, &infrav1.StorageBridgeList{}, controllers.OfCluster(cluster))
}
