package machine

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/site"
)

const clusterIndex = "machine.clusterName"

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.Machine{}, clusterIndex, func(obj client.Object) []string {
		return []string{obj.(*clusterv1.Machine).Spec.ClusterName}
	})
	if err != nil {
		return err
	}
	base, b := shared.NewBase(mgr, "machine")
	r := &reconciler{Base: base, mobility: migrations.NewMobilityReader(shared.Keys), followed: lru.New(unbooted)}
	ofCluster := controllers.ByKey(r.machinesOf)
	r.WatchTenants(b, ofCluster, machineOfNode)
	b.For(&infrav1.KubevirtMachine{}).
		Owns(&ipamv1.IPAddressClaim{}).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(machineOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster), builder.WithPredicates(predicate.Funcs{UpdateFunc: clusterChanged})).
		Watches(&infrav1.KubevirtCluster{}, handler.EnqueueRequestsFromMapFunc(r.machinesOfInfraCluster))
	return r.BuildForMachines(b, r)
}

var machineOf = util.MachineToInfrastructureMapFunc(infrav1.GroupVersion.WithKind(infrav1.MachineKind))

// clusterChanged hides the replica counts, which change once per machine and would wake every machine each time.
func clusterChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
	return before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) ||
		!equality.Semantic.DeepEqual(before.Status.Initialization, after.Status.Initialization) ||
		!equality.Semantic.DeepEqual(before.Status.FailureDomains, after.Status.FailureDomains)
}

func (r *reconciler) machinesOfInfraCluster(ctx context.Context, infraCluster client.Object) []ctrl.Request {
	return r.machinesOf(ctx, client.ObjectKey{Namespace: infraCluster.GetNamespace(), Name: site.ClusterName(infraCluster)})
}

func (r *reconciler) machinesOf(ctx context.Context, cluster client.ObjectKey) []ctrl.Request {
	var machines clusterv1.MachineList
	err := r.Client.List(ctx, &machines, client.InNamespace(cluster.Namespace), client.MatchingFields{clusterIndex: cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the Machines of a cluster", "cluster", cluster)
	}
	var requests []ctrl.Request
	for i := range machines.Items {
		requests = append(requests, machineOf(ctx, &machines.Items[i])...)
	}
	return requests
}

func machineOfNode(cluster client.ObjectKey, _ client.Object) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.Namespace, Name: node.GetName()}}}
	})
}
