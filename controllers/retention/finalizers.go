package retention

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/safely"
)

// holds is true of a bridge whose Cluster must stay.
func holds(bridge *infrav1.StorageBridge) bool {
	return controllerutil.ContainsFinalizer(bridge, infrav1.VolumesFinalizer)
}

// addFinalizers begins with the bridge, because the releaser frees a Cluster that no bridge holds.
func (p *pass) addFinalizers(ctx context.Context) error {
	if p.bridge.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(p.bridge, infrav1.VolumesFinalizer)
	}
	if err := p.report.Save(ctx); err != nil || !holds(p.bridge) || p.cluster.DeletionTimestamp != nil {
		return err
	}
	return changeFinalizer(ctx, p.Client, p.cluster, controllerutil.AddFinalizer)
}

func changeFinalizer(ctx context.Context, c client.Writer, cluster *clusterv1.Cluster, change func(client.Object, string) bool) error {
	if err := safely.Patch(ctx, c, cluster, func() { change(cluster, infrav1.VolumesFinalizer) }); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing the finalizers of Cluster %s: %w", cluster.Name, err)
	}
	return nil
}

// removeBridgeFinalizer also frees the bridge of a copied Cluster, whose manifest came with the finalizers of the original.
func (p *pass) removeBridgeFinalizer() {
	if p.bridge.DeletionTimestamp != nil || p.ofCopy {
		controllerutil.RemoveFinalizer(p.bridge, infrav1.VolumesFinalizer)
	}
}

// releaser frees the Clusters that no bridge holds any more. It goes by the Clusters, because a bridge can vanish unseen,
// as it does in clusterctl move.
type releaser struct{ *controllers.Base }

func setupReleaser(mgr ctrl.Manager, shared controllers.Shared) error {
	ofBridge := func(_ context.Context, bridge client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: bridge.GetNamespace(), Name: bridge.(*infrav1.StorageBridge).Spec.ClusterName}}}
	}
	base, b := shared.NewBase(mgr, name+"-cluster")
	b.For(&clusterv1.Cluster{}).Watches(&infrav1.StorageBridge{}, handler.EnqueueRequestsFromMapFunc(ofBridge))
	return base.Build(b, releaser{base})
}

func (r releaser) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{}
	if err := r.Client.Get(ctx, req.NamespacedName, cluster); err != nil || !controllerutil.ContainsFinalizer(cluster, infrav1.VolumesFinalizer) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if ptr.Deref(cluster.Spec.Paused, false) {
		return ctrl.Result{}, nil // Its bridge may be on the way here.
	}
	var bridges infrav1.StorageBridgeList
	held := func() bool {
		return slices.ContainsFunc(bridges.Items, func(b infrav1.StorageBridge) bool { return holds(&b) && b.Spec.ClusterName == req.Name })
	}
	if err := r.Client.List(ctx, &bridges, controllers.OfCluster(req.NamespacedName)); err != nil || held() {
		return ctrl.Result{}, err
	}
	if err := r.Live.List(ctx, &bridges, client.InNamespace(req.Namespace)); err != nil || held() {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, changeFinalizer(ctx, r.Client, cluster, controllerutil.RemoveFinalizer)
}
