package cluster

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

const clusterIndex = "cluster.clusterName"

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.MachineDeployment{}, clusterIndex, func(obj client.Object) []string {
		return []string{obj.(*clusterv1.MachineDeployment).Spec.ClusterName}
	})
	if err != nil {
		return err
	}
	base, b := shared.NewBase(mgr, "cluster")
	r := &reconciler{Base: base, reads: controllers.NewReads()}
	ofDeployment := func(ctx context.Context, obj client.Object) []ctrl.Request {
		return r.InfraClusterNamedBy(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: obj.(*clusterv1.MachineDeployment).Spec.ClusterName})
	}
	specChanged := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	b.For(&infrav1.KubevirtCluster{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(controllers.InfraClusterOf)).
		Watches(&clusterv1.MachineDeployment{}, handler.EnqueueRequestsFromMapFunc(ofDeployment), specChanged).
		Watches(&infrav1.KubevirtMachineTemplate{}, r.reads.Wake(), specChanged)
	err = r.Build(b, r)
	r.controlPlanes = external.ObjectTracker{Controller: r.Tenants.Controller, Cache: mgr.GetCache(), Scheme: mgr.GetScheme(), PredicateLogger: new(mgr.GetLogger())}
	return err
}
