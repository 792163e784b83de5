package evacuation

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// node reads the machine's Node past the cache, and subscribes to it. It is nil if the tenant has none.
func (p *pass) node(ctx context.Context) (client.Client, *corev1.Node, error) {
	cluster := client.ObjectKeyFromObject(p.cluster)
	tenant, err := p.Tenants.GetUncachedClient(ctx, cluster)
	if err == nil {
		err = p.watchNodes(ctx, cluster)
	}
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		return nil, nil, problem.Waiting(infrav1.ReasonWaitingForTenant, "waiting for the API server of Cluster %s to answer", cluster.Name)
	} else if err != nil {
		return nil, nil, err
	}
	node := &corev1.Node{}
	if err := tenant.Get(ctx, client.ObjectKey{Name: p.machine.Name}, node); err != nil {
		return nil, nil, client.IgnoreNotFound(err)
	}
	return tenant, node, nil
}

// watchNodes is a no-op while the tenant's connection lasts.
func (r *reconciler) watchNodes(ctx context.Context, cluster client.ObjectKey) error {
	return r.Tenants.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:    "evacuation-nodes",
		Watcher: r.controller,
		Kind:    &corev1.Node{},
		EventHandler: handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
			return r.leaving(ctx, cluster.Namespace, cluster.Name)
		}),
		Predicates: []predicate.Predicate{predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
			return readiness(before) != readiness(after) || before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID
		}}},
	}))
}

func readiness(node *corev1.Node) corev1.ConditionStatus {
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			return c.Status
		}
	}
	return corev1.ConditionUnknown
}

// cordon signs its cordon in the same write, so that no crash can leave one that Berth does not know for its own.
func cordon(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	if node.Spec.Unschedulable {
		return nil
	}
	patch := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
	node.Spec.Unschedulable = true
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, infrav1.CordonAnnotation, "evacuation")
	if err := tenant.Patch(ctx, node, patch); err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	return nil
}

// uncordon lifts only a cordon that Berth signed.
func (p *pass) uncordon(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	tenant, node, err := p.node(ctx)
	if node == nil || !metav1.HasAnnotation(node.ObjectMeta, infrav1.CordonAnnotation) {
		return err
	}
	patch := client.MergeFromWithOptions(node.DeepCopy(), client.MergeFromWithOptimisticLock{})
	node.Spec.Unschedulable = false
	delete(node.Annotations, infrav1.CordonAnnotation)
	if err := tenant.Patch(ctx, node, patch); err != nil {
		return fmt.Errorf("uncordoning Node %s: %w", node.Name, err)
	}
	return nil
}
