package cluster

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

// Setup adds the reconciler to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	base, b := shared.NewBase(mgr, "cluster")
	r := &reconciler{Base: base, inNamespace: handler.EnqueueRequestsFromMapFunc(controllers.InNamespace(base.Client, &infrav1.KubevirtClusterList{}))}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	b.For(&infrav1.KubevirtCluster{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(controllers.InfraClusterOf)).
		Watches(&clusterv1.MachineDeployment{}, r.inNamespace, specChanged).
		Watches(&infrav1.KubevirtMachineTemplate{}, r.inNamespace, specChanged)
	err := r.Build(b, r)
	r.controlPlanes = external.ObjectTracker{Controller: r.Tenants.Controller, Cache: mgr.GetCache(), Scheme: mgr.GetScheme(), PredicateLogger: new(mgr.GetLogger())}
	return err
}
