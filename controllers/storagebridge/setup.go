package storagebridge

import (
	"context"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/site"
)

// Options are the operator's settings for all bridges.
type Options struct {
	// Image runs the CSI driver of a bridge that names none.
	Image string
	// Sidecars serve a bridge that names none.
	Sidecars deploy.Sidecars
	// RolloutConcurrency is how many bridges take a new revision of the driver at a time.
	RolloutConcurrency int
	// RolloutTimeout is how long each may take before that stops the others.
	RolloutTimeout time.Duration
}

// Setup adds the reconciler to a manager.
func (o *Options) Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	owned, err := shared.LabelledCache(mgr, infrav1.BridgeLabel)
	if err != nil {
		return err
	}
	base, b := shared.NewBase(mgr, "storagebridge")
	r := &reconciler{Base: base, options: *o, owned: owned}
	r.turns = &turns{revision: deploy.Revision(o.Image, o.Sidecars), limit: o.RolloutConcurrency, skips: shared.Skips}
	if err := r.turns.setup(ctx, mgr, b); err != nil {
		return err
	}
	ofCluster := r.wake(func(obj client.Object) string { return obj.GetName() })
	ofOwner := r.wake(func(obj client.Object) string { return site.ClusterName(obj) })
	// A change to one bridge can decide which of a cluster's bridges acts.
	ofBridge := r.wake(func(obj client.Object) string { return obj.(*infrav1.StorageBridge).Spec.ClusterName })
	r.WatchTenants(b, ofCluster, r.onTenantChange)
	b.Watches(&infrav1.StorageBridge{}, handler.EnqueueRequestsFromMapFunc(ofBridge), builder.WithPredicates(moreThanUsageChanged)).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(ofCluster), builder.WithPredicates(specOrMetadataChanged)).
		Watches(&infrav1.KubevirtCluster{}, handler.EnqueueRequestsFromMapFunc(ofOwner)).
		Watches(&infrav1.KubevirtMachine{}, controllers.Batched(ofOwner), builder.WithPredicates(specOrMetadataChanged))
	ofLabel := handler.EnqueueRequestsFromMapFunc(r.wake(func(obj client.Object) string { return obj.GetLabels()[infrav1.BridgeLabel] }))
	for _, kind := range []client.Object{&appsv1.Deployment{}, &corev1.Secret{}, &corev1.ConfigMap{}} {
		b.WatchesRawSource(source.Kind(owned, kind, ofLabel))
	}
	return r.Build(b, r)
}

var specOrMetadataChanged = predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, predicate.LabelChangedPredicate{})

// moreThanUsageChanged keeps busy claims, which package retention counts, from making this reconciler run.
var moreThanUsageChanged = predicate.Or[client.Object](specOrMetadataChanged, predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*infrav1.StorageBridge).Status, e.ObjectNew.(*infrav1.StorageBridge).Status
	return equality.Semantic.DeepEqual(before.Usage, after.Usage)
}})

// wake maps an object to the bridges of the cluster that it belongs to.
func (r *reconciler) wake(clusterName func(client.Object) string) handler.MapFunc {
	return func(ctx context.Context, obj client.Object) []ctrl.Request {
		requests := r.BridgesOf(ctx, client.ObjectKey{Namespace: obj.GetNamespace(), Name: clusterName(obj)})
		if _, isBridge := obj.(*infrav1.StorageBridge); isBridge {
			requests = append(requests, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(obj)}) // It may be gone.
		}
		return requests
	}
}
