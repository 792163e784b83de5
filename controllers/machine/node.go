package machine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// syncNode does a cloud controller's job for the machine's Node: it sets the provider ID and the topology labels.
func (p *pass) syncNode(ctx context.Context, placement *record.Placement) error {
	tenant, err := p.Tenants.Connect(ctx, p.Cluster)
	if err == nil {
		err = tenant.Watch(ctx, &corev1.Node{}, metadataChanged)
	}
	if err != nil {
		return err
	}
	node := &corev1.Node{}
	switch err := tenant.Get(ctx, client.ObjectKey{Name: p.machine.Name}, node); {
	case apierrors.IsNotFound(err):
		return problem.Waiting(infrav1.ReasonWaitingForNode,
			"waiting for Node %s to join Cluster %s; if it does not, see the VM's console", p.machine.Name, p.Cluster.Name)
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
	if equality.Semantic.DeepEqual(before, node) || p.Reports.Outdated(node) {
		return nil
	}
	if err := tenant.Patch(ctx, node, client.MergeFrom(before)); err != nil {
		return fmt.Errorf("patching Node %s: %w", node.Name, err)
	}
	p.Reports.Note(before, node)
	ctrl.LoggerFrom(ctx).Info("Gave the Node its provider ID and labels", "zone", node.Labels[corev1.LabelTopologyZone])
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

var metadataChanged = predicate.Or[client.Object](predicate.LabelChangedPredicate{}, predicate.AnnotationChangedPredicate{})
