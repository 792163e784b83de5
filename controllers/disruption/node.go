package disruption

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/reported"
	"github.com/capi-berth/berth/internal/safely"
)

// node reads the machine's Node past the cache, and subscribes to it. It is nil if the tenant has none.
func (p *pass) node(ctx context.Context) (client.Client, *corev1.Node, error) {
	tenant, err := p.Tenants.Connect(p.cluster)
	if err == nil {
		err = tenant.Watch(&corev1.Node{}, readyOrBootIDChanged)
	}
	if err != nil {
		return nil, nil, err
	}
	node := &corev1.Node{}
	if err := tenant.Live.Get(ctx, client.ObjectKey{Name: p.machine.Name}, node); err != nil {
		return nil, nil, client.IgnoreNotFound(err)
	}
	return tenant.Live, node, nil
}

var readyOrBootIDChanged = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
	return !equality.Semantic.DeepEqual(reported.NodeReady(before), reported.NodeReady(after)) || before.Status.NodeInfo.BootID != after.Status.NodeInfo.BootID
}}

func readiness(node *corev1.Node) corev1.ConditionStatus {
	return cmp.Or(reported.NodeReady(node).Status, corev1.ConditionUnknown)
}

// cordon signs its cordon in the same write, so that no crash can leave one that Berth does not know for its own.
func cordon(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	if node.Spec.Unschedulable {
		return nil
	}
	if err := safely.Patch(ctx, tenant, node, func() {
		node.Spec.Unschedulable = true
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, infrav1.CordonAnnotation, "evacuation")
	}); err != nil {
		return fmt.Errorf("cordoning it: %w", err)
	}
	ctrl.LoggerFrom(ctx).Info("Cordoned the Node")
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
	if err := safely.Patch(ctx, tenant, node, func() {
		node.Spec.Unschedulable = false
		delete(node.Annotations, infrav1.CordonAnnotation)
	}); err != nil {
		return fmt.Errorf("uncordoning Node %s: %w", node.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info("Uncordoned the Node")
	return nil
}
