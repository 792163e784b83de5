package retention

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

// holds is true of a bridge whose Cluster and credential must stay.
func holds(bridge *infrav1.StorageBridge) bool {
	return controllerutil.ContainsFinalizer(bridge, infrav1.VolumesFinalizer)
}

func clusterOf(bridge *infrav1.StorageBridge) string { return bridge.Spec.ClusterName }

func credentialOf(bridge *infrav1.StorageBridge) string {
	if target, _ := controllers.VolumesTarget(bridge); target.SecretRef != nil && slices.Contains([]string{"", bridge.Namespace}, target.SecretRef.Namespace) {
		return target.SecretRef.Name
	}
	return ""
}

// hold begins with the bridge, because a releaser frees whatever no bridge holds.
func (p *pass) hold(ctx context.Context) error {
	if p.bridge.DeletionTimestamp == nil {
		controllerutil.AddFinalizer(p.bridge, infrav1.VolumesFinalizer)
	}
	if err := p.report.Save(ctx); err != nil || !holds(p.bridge) {
		return err
	}
	if err := p.addFinalizer(ctx, p.cluster, nil); err != nil || credentialOf(p.bridge) == "" {
		return err
	}
	secret, key := &corev1.Secret{}, client.ObjectKey{Namespace: p.bridge.Namespace, Name: credentialOf(p.bridge)}
	if p.held.Get(ctx, key, secret) != nil {
		if err := p.uncached.Get(ctx, key, secret); err != nil {
			return client.IgnoreNotFound(err) // The connection reports it, and watches for it.
		}
	}
	return p.addFinalizer(ctx, secret, labels.Set{infrav1.HeldLabel: "true"})
}

func (r *reconciler) addFinalizer(ctx context.Context, obj client.Object, marks labels.Set) error {
	marked := labels.SelectorFromValidatedSet(marks).Matches(labels.Set(obj.GetLabels()))
	if obj.GetDeletionTimestamp() != nil || marked && controllerutil.ContainsFinalizer(obj, infrav1.VolumesFinalizer) {
		return nil
	}
	before := obj.DeepCopyObject().(client.Object)
	controllerutil.AddFinalizer(obj, infrav1.VolumesFinalizer)
	obj.SetLabels(labels.Merge(obj.GetLabels(), marks))
	if err := r.client.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("putting a finalizer on %s: %w", obj.GetName(), err)
	}
	return nil
}

func (r *reconciler) removeFinalizer(ctx context.Context, obj client.Object) error {
	before := obj.DeepCopyObject().(client.Object)
	if !controllerutil.RemoveFinalizer(obj, infrav1.VolumesFinalizer) {
		return nil
	}
	delete(obj.GetLabels(), infrav1.HeldLabel)
	return client.IgnoreNotFound(r.client.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}

// letGo goes last of a bridge's finalizers, as its infra account is removed with the credential that this one holds.
func (p *pass) letGo() {
	if p.bridge.DeletionTimestamp != nil && !controllerutil.ContainsFinalizer(p.bridge, infrav1.AccountFinalizer) {
		controllerutil.RemoveFinalizer(p.bridge, infrav1.VolumesFinalizer)
	}
}

// releaser frees the objects of one kind that no bridge holds any more. It goes by those objects and not by the bridges,
// because several bridges may share a Secret, and a bridge can vanish unseen, as it does in clusterctl move.
type releaser struct {
	*reconciler
	kind  client.Object
	cache cache.Cache
	// nameIn returns the name of the object that a bridge needs, or "".
	nameIn func(*infrav1.StorageBridge) string
}

func (r *releaser) setup(mgr ctrl.Manager, what string) error {
	ofBridge := func(_ context.Context, bridge client.Object) []ctrl.Request {
		if needed := r.nameIn(bridge.(*infrav1.StorageBridge)); needed != "" {
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: bridge.GetNamespace(), Name: needed}}}
		}
		return nil
	}
	return ctrl.NewControllerManagedBy(mgr).
		Named(name+"-"+what).
		WatchesRawSource(source.Kind(r.cache, r.kind, &handler.EnqueueRequestForObject{})).
		Watches(&infrav1.StorageBridge{}, handler.EnqueueRequestsFromMapFunc(ofBridge)).
		Complete(r)
}

func (r *releaser) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	obj := r.kind.DeepCopyObject().(client.Object)
	if err := r.cache.Get(ctx, req.NamespacedName, obj); err != nil || !controllerutil.ContainsFinalizer(obj, infrav1.VolumesFinalizer) {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if cluster, ok := obj.(*clusterv1.Cluster); ok && ptr.Deref(cluster.Spec.Paused, false) {
		return ctrl.Result{}, nil // Its bridge may be on the way here.
	}
	for _, from := range []client.Reader{r.client, r.uncached} {
		var bridges infrav1.StorageBridgeList
		err := from.List(ctx, &bridges, client.InNamespace(req.Namespace), client.UnsafeDisableDeepCopy)
		if err != nil || slices.ContainsFunc(bridges.Items, func(b infrav1.StorageBridge) bool { return holds(&b) && r.nameIn(&b) == req.Name }) {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{}, r.removeFinalizer(ctx, obj)
}
