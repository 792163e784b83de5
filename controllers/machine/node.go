package machine

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// syncNode does a cloud controller's job for the machine's Node: it sets the provider ID and the topology labels, and
// initializes the Node of a kubelet that waits for one.
func (p *pass) syncNode(ctx context.Context, placement *record.Placement) error {
	tenant, err := p.Tenants.Connect(p.Cluster)
	if err == nil {
		err = tenant.Watch(&corev1.Node{}, descriptionChanged)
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
			"Node %s has the provider ID %q, which cannot be changed to %s; remove --provider-id from its kubelet's configuration, and then %s",
			node.Name, node.Spec.ProviderID, p.machine.Spec.ProviderID, vms.HowToReplace(util.IsControlPlaneMachine(p.owner)))
	}

	if p.Reports.Outdated(node) {
		return nil
	}
	addressed, err := p.syncAddresses(ctx, tenant, node)
	if err != nil {
		return err
	}

	before := node.DeepCopy()
	var lock []client.MergeFromOption
	if addressed && slices.ContainsFunc(node.Spec.Taints, network.IsUninitialized) {
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, infrav1.ExternalCloudProviderAnnotation, "")
		// The list is replaced whole, and others write it too.
		node.Spec.Taints, lock = slices.DeleteFunc(node.Spec.Taints, network.IsUninitialized), append(lock, client.MergeFromWithOptimisticLock{})
	}
	node.Spec.ProviderID = p.machine.Spec.ProviderID
	describe(node, p.infra.Namespace()+"/"+p.machine.Name, placement)
	if !equality.Semantic.DeepEqual(before, node) {
		if err := tenant.Patch(ctx, node, client.MergeFromWithOptions(before, lock...)); err != nil {
			return fmt.Errorf("patching Node %s: %w", node.Name, err)
		}
		p.Reports.Note(before, node)
		ctrl.LoggerFrom(ctx).Info("Gave the Node its provider ID and labels", "zone", node.Labels[corev1.LabelTopologyZone])
	}
	if slices.ContainsFunc(node.Spec.Taints, network.IsUninitialized) {
		return problem.Waiting(infrav1.ReasonWaitingForAddress,
			"Node %s stays uninitialized until its VM reports an IP address; if it does not, run the QEMU guest agent or give the kubelet --node-ip", node.Name)
	}
	return nil
}

// syncAddresses reports whether the Node has its addresses from Berth. It leaves the last ones while the VM has none.
func (p *pass) syncAddresses(ctx context.Context, tenant *tenants.Tenant, node *corev1.Node) (bool, error) {
	if !network.LeavesAddresses(node) {
		return false, nil
	}
	addresses := network.NodeAddresses(node, p.found.Addresses(p.machine.Spec.Network))
	if addresses == nil || slices.Equal(addresses, node.Status.Addresses) {
		return addresses != nil, nil
	}
	before := node.DeepCopy()
	node.Status.Addresses = addresses
	if err := tenant.Status().Patch(ctx, node, client.MergeFrom(before)); err != nil {
		return false, fmt.Errorf("writing the addresses of Node %s: %w", node.Name, err)
	}
	p.Reports.Note(before, node)
	ctrl.LoggerFrom(ctx).Info("Gave the Node its addresses", "address", addresses[0].Address)
	return true, nil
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

var descriptionChanged = predicate.Or[client.Object](predicate.LabelChangedPredicate{}, predicate.AnnotationChangedPredicate{},
	predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		before, after := e.ObjectOld.(*corev1.Node), e.ObjectNew.(*corev1.Node)
		return network.LeavesAddresses(after) && (slices.ContainsFunc(after.Spec.Taints, network.IsUninitialized) || !slices.Equal(before.Status.Addresses, after.Status.Addresses))
	}})
