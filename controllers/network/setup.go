package network

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/internal/site"
)

const clusterIndex = "network.clusterName"

// Setup adds the reconciler to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &infrav1.KubevirtMachine{}, clusterIndex, func(machine client.Object) []string {
		return []string{site.ClusterName(machine)}
	})
	if err != nil {
		return err
	}
	base, b := shared.NewBase(mgr, "network")
	r := &reconciler{Base: base}
	r.WatchTenants(b, controllers.InfraClusterOf, tenants.Wake(r.InfraClusterNamedBy))
	ofMachine := func(ctx context.Context, machine client.Object) []ctrl.Request {
		return r.InfraClusterNamedBy(ctx, client.ObjectKey{Namespace: machine.GetNamespace(), Name: site.ClusterName(machine)})
	}
	b.For(&infrav1.KubevirtCluster{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(controllers.InfraClusterOf), controllers.SpecOrAnnotationsChanged).
		Watches(&infrav1.KubevirtMachine{}, handler.EnqueueRequestsFromMapFunc(ofMachine), controllers.SpecOrAnnotationsChanged)
	return r.Build(b, r)
}

// These hide what a busy tenant changes all the time. A deletion always passes.
var (
	serviceOfInterest = predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool { return isOfInterest(e.Object.(*corev1.Service)) },
		UpdateFunc: func(e event.UpdateEvent) bool {
			return isOfInterest(e.ObjectOld.(*corev1.Service)) || isOfInterest(e.ObjectNew.(*corev1.Service))
		},
	}
	takesTrafficChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return network.TakesTraffic(e.ObjectOld.(*corev1.Node)) != network.TakesTraffic(e.ObjectNew.(*corev1.Node))
	}}
	endpointsChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*discoveryv1.EndpointSlice), e.ObjectNew.(*discoveryv1.EndpointSlice)
		return !equality.Semantic.DeepEqual(before.Endpoints, after.Endpoints) || !equality.Semantic.DeepEqual(before.Labels, after.Labels)
	}}
)

// isOfInterest is true of a tenant's Service that needs a load balancer, or still shows that it had one.
func isOfInterest(service *corev1.Service) bool {
	return network.NeedsLoadBalancer(service) || lastReport(service) != nil ||
		service.Spec.LoadBalancerClass == nil && slices.Contains(service.Finalizers, cleanupFinalizer)
}
