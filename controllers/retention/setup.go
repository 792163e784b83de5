package retention

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/tenants"
)

const name = "retention"

// Setup adds the reconcilers to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	base, b := shared.NewBase(mgr, name)
	r, ofCluster := &reconciler{base}, controllers.ByKey(base.BridgesOf)
	r.WatchTenants(b, ofCluster, tenants.Wake(r.BridgesOf))
	b.For(&infrav1.StorageBridge{}).Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster))
	return errors.Join(r.Build(b, r), releaser{r}.setup(mgr))
}
