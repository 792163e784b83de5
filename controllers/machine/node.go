package machine

import (
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/topology"
)

// syncNode does a cloud controller's job for the machine's Node: it sets the provider ID and the topology labels.
func (p *pass) syncNode(ctx context.Context, placement *record.Placement) error {
	err := p.patchNode(ctx, placement)
	switch {
	case err == nil:
		p.machine.Status.NodeUpdated = true
		p.report.True(infrav1.BootstrapExecSucceededCondition, infrav1.ReasonNodeJoined, "")
		return nil
	case errors.Is(err, clustercache.ErrClusterNotConnected):
		if p.machine.Status.NodeUpdated {
			return nil // A tenant that does not answer has not lost the Node.
		}
		err = problem.Waiting(infrav1.ReasonWaitingForTenant, "waiting for the API server of Cluster %s to answer", p.cluster.Name)
	case problem.As(err) != nil && problem.As(err).Reason == infrav1.ReasonWaitingForNode && p.expectsNodeSoon():
		return nil
	case problem.As(err) == nil && p.machine.Status.NodeUpdated:
		return err
	}
	return p.report.Fail(infrav1.BootstrapExecSucceededCondition, err)
}

func (p *pass) patchNode(ctx context.Context, placement *record.Placement) error {
	cluster := client.ObjectKeyFromObject(p.cluster)
	if err := p.watchNodes(ctx, cluster); err != nil {
		return err
	}
	tenant, err := p.Tenants.GetClient(ctx, cluster)
	if err != nil {
		return err
	}
	node := &corev1.Node{}
	switch err := tenant.Get(ctx, client.ObjectKey{Name: p.machine.Name}, node); {
	case apierrors.IsNotFound(err):
		return problem.Waiting(infrav1.ReasonWaitingForNode,
			"waiting for Node %s to join Cluster %s; if it does not, see the VM's console", p.machine.Name, cluster.Name)
	case err != nil:
		return fmt.Errorf("reading Node %s: %w", p.machine.Name, err)
	case node.Spec.ProviderID != "" && node.Spec.ProviderID != p.machine.Spec.ProviderID:
		return problem.Stalled(infrav1.ReasonProviderIDMismatch,
			"Node %s has the provider ID %q, which cannot be changed to %s; remove --provider-id from its kubelet and replace the machine",
			node.Name, node.Spec.ProviderID, p.machine.Spec.ProviderID)
	}

	before := node.DeepCopy()
	node.Spec.ProviderID = p.machine.Spec.ProviderID
	describe(node, p.infra.Namespace()+"/"+p.machine.Name, placement)
	if equality.Semantic.DeepEqual(before, node) || p.writes.outdate(node) {
		return nil
	}
	if err := tenant.Patch(ctx, node, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	if node.ResourceVersion != before.ResourceVersion {
		p.writes.note(node, before.ResourceVersion)
	}
	return nil
}

// describe writes a decision on a Node. A label that the decision dropped is removed, unless the decision was made
// without seeing every disk, or for a Node that was there before Berth.
func describe(node *corev1.Node, vm string, placement *record.Placement) {
	if placement == nil {
		record.Node{VM: vm}.Write(node)
		return
	}
	if len(placement.Denied) == 0 && !placement.Adopted {
		delete(node.Labels, corev1.LabelTopologyRegion)
		delete(node.Labels, corev1.LabelTopologyZone)
	}
	node.Labels = labels.Merge(node.Labels, topology.Labels(*placement))
	record.Node{VM: vm, Region: placement.Region, Zone: placement.Zone}.Write(node)
}

// watchNodes is a no-op while the tenant's connection lasts.
func (r *reconciler) watchNodes(ctx context.Context, cluster client.ObjectKey) error {
	return r.Tenants.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name:    "machine-nodes",
		Watcher: r.controller,
		Kind:    &corev1.Node{},
		EventHandler: handler.EnqueueRequestsFromMapFunc(func(_ context.Context, node client.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.Namespace, Name: node.GetName()}}}
		}),
		Predicates: []predicate.Predicate{predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return !maps.Equal(e.ObjectOld.GetLabels(), e.ObjectNew.GetLabels()) ||
				!maps.Equal(e.ObjectOld.GetAnnotations(), e.ObjectNew.GetAnnotations())
		}}},
	}))
}
