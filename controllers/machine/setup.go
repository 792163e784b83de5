package machine

import (
	"context"
	"maps"

	"k8s.io/apimachinery/pkg/api/equality"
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
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/site"
)

const (
	name         = "machine"
	clusterIndex = "machine.clusterName"
)

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.Machine{}, clusterIndex, func(obj client.Object) []string {
		return []string{obj.(*clusterv1.Machine).Spec.ClusterName}
	})
	if err != nil {
		return err
	}
	r := &reconciler{
		Shared:    shared,
		client:    mgr.GetClient(),
		live:      mgr.GetAPIReader(),
		mobility:  migrations.NewMobilityReader(shared.Keys),
		reports:   report.New(mgr, shared.Clock),
		tenants:   &tenants.Connector{Pool: shared.Tenants, Name: name, OnChange: machineOfNode},
		recorder:  mgr.GetEventRecorder("berth"),
		connector: shared.Infra.Connector(),
	}
	b := ctrl.NewControllerManagedBy(mgr).
		Named(name).
		For(&infrav1.KubevirtMachine{}).
		Owns(&ipamv1.IPAddressClaim{}).
		Watches(&clusterv1.Machine{}, handler.EnqueueRequestsFromMapFunc(machineOf), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(r.machinesOfCluster), builder.WithPredicates(predicate.Funcs{UpdateFunc: clusterChanged})).
		Watches(&infrav1.KubevirtCluster{}, handler.EnqueueRequestsFromMapFunc(r.machinesOfInfraCluster)).
		WatchesRawSource(shared.Tenants.GetClusterSource(name, r.machinesOfCluster)).
		WatchesRawSource(r.connector)
	r.tenants.Controller, err = shared.BuildForMachines(b, r.client, r)
	return err
}

var machineOf = util.MachineToInfrastructureMapFunc(infrav1.GroupVersion.WithKind(infrav1.MachineKind))

// clusterChanged hides the replica counts, which change once per machine and would wake every machine each time.
func clusterChanged(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*clusterv1.Cluster), e.ObjectNew.(*clusterv1.Cluster)
	return before.Generation != after.Generation || !maps.Equal(before.Annotations, after.Annotations) ||
		!equality.Semantic.DeepEqual(before.Status.Initialization, after.Status.Initialization) ||
		!equality.Semantic.DeepEqual(before.Status.FailureDomains, after.Status.FailureDomains)
}

func (r *reconciler) machinesOfCluster(ctx context.Context, cluster client.Object) []ctrl.Request {
	return r.machinesOf(ctx, cluster.GetNamespace(), cluster.GetName())
}

func (r *reconciler) machinesOfInfraCluster(ctx context.Context, infraCluster client.Object) []ctrl.Request {
	return r.machinesOf(ctx, infraCluster.GetNamespace(), site.ClusterName(infraCluster))
}

func (r *reconciler) machinesOf(ctx context.Context, namespace, cluster string) []ctrl.Request {
	var machines clusterv1.MachineList
	err := r.client.List(ctx, &machines, client.InNamespace(namespace), client.MatchingFields{clusterIndex: cluster}, client.UnsafeDisableDeepCopy)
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
