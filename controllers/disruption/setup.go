package disruption

import (
	"context"

	"k8s.io/utils/keymutex"
	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// leavingIndex holds only the machines that are being evacuated or fenced, so that events cost nothing while there are none.
const leavingIndex = "evacuation.clusterName"

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &infrav1.KubevirtMachine{}, leavingIndex, func(machine client.Object) []string {
		if evacuation, _ := record.ReadEvacuation(machine); !evacuation.Open() && !reportsFencing(machine.(*infrav1.KubevirtMachine)) {
			return nil
		}
		return []string{site.ClusterName(machine)}
	})
	if err != nil {
		return err
	}
	exposeOutcomes()
	base, b := shared.NewBase(mgr, "evacuation")
	r := &reconciler{Base: base, mobility: migrations.NewMobilityReader(shared.Keys), turns: keymutex.NewHashed(shared.Concurrency), reminded: lru.New(remindedVMIs)}
	r.WatchTenants(b, r.leavingNear, tenants.Wake(r.leaving))
	leavingNear := handler.EnqueueRequestsFromMapFunc(r.leavingNear)
	b.For(&infrav1.KubevirtMachine{}).
		Watches(&infrav1.KubevirtMachine{}, leavingNear, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Watches(&infrav1.KubevirtCluster{}, leavingNear).
		Watches(&clusterv1.Machine{}, leavingNear).
		Watches(&clusterv1.MachineHealthCheck{}, leavingNear).
		Watches(&clusterv1.Cluster{}, leavingNear).
		// An eviction that came during a pause has no record yet.
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(r.allOf), builder.WithPredicates(predicate.GenerationChangedPredicate{}))
	return r.BuildForMachines(b, r)
}

// leavingNear returns the machines that are being evacuated or fenced in an object's cluster.
func (r *reconciler) leavingNear(ctx context.Context, obj client.Object) []ctrl.Request {
	cluster := site.ClusterName(obj)
	switch obj := obj.(type) {
	case *clusterv1.Cluster:
		cluster = obj.Name
	case *clusterv1.MachineHealthCheck:
		cluster = obj.Spec.ClusterName
	}
	return r.leaving(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: cluster})
}

func (r *reconciler) leaving(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	return controllers.Requests(ctx, r.Client, &infrav1.KubevirtMachineList{}, client.InNamespace(cluster.Namespace), client.MatchingFields{leavingIndex: cluster.Name})
}

func (r *reconciler) allOf(ctx context.Context, cluster client.Object) []ctrl.Request {
	return controllers.Requests(ctx, r.Client, &infrav1.KubevirtMachineList{},
		client.InNamespace(cluster.GetNamespace()), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.GetName()})
}
