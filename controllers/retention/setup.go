package retention

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

const name = "retention"

// Setup adds the reconcilers to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	base, b := shared.NewBase(mgr, name)
	r, ofCluster := &reconciler{base, &edits{}}, controllers.ByKey(base.BridgesOf)
	r.Connector.Absorbs = r.edits.absorb
	r.WatchTenants(b, ofCluster, r.onTenantChange)
	b.For(&infrav1.StorageBridge{}).WatchesRawSource(r.edits).Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster))
	return errors.Join(r.Build(b, r), setupReleaser(mgr, shared))
}
