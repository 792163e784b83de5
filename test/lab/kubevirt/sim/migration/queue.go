package migration

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// dequeue creates the target Pod, unless the cluster or the VMI's host has its fill of migrations. The queue has no order.
func (c *Controller) dequeue(ctx context.Context, j job) error {
	c.starting.Lock()
	defer c.starting.Unlock()
	if free, err := c.hasRoom(ctx, j); !free {
		return err
	}
	return loop.Create(ctx, c.Client, j.renderTarget())
}

// hasRoom counts the unfinished migrations that have a target Pod. Those may still be Pending.
func (c *Controller) hasRoom(ctx context.Context, j job) (bool, error) {
	config, err := virt.ReadConfig(ctx, c.Live)
	if err != nil {
		return false, err
	}
	var migrations kubevirtv1.VirtualMachineInstanceMigrationList
	if err := c.Live.List(ctx, &migrations); err != nil {
		return false, err
	}
	var targets corev1.PodList
	if err := c.Live.List(ctx, &targets, client.HasLabels{kubevirtv1.MigrationJobLabel}); err != nil {
		return false, err
	}
	var all, outbound uint32
	for _, other := range migrations.Items {
		if other.IsFinal() || !slices.ContainsFunc(targets.Items, func(pod corev1.Pod) bool {
			return pod.Labels[kubevirtv1.MigrationJobLabel] == string(other.UID) && !hosts.Finished(&pod)
		}) {
			continue
		}
		vmi, err := loop.Find[kubevirtv1.VirtualMachineInstance](ctx, c.Client, other.Namespace, other.Spec.VMIName)
		if err != nil {
			return false, err
		}
		all++
		if vmi != nil && vmi.Status.NodeName == j.vmi.Status.NodeName {
			outbound++
		}
	}
	perCluster, perHost := config.ParallelMigrations()
	return all < perCluster && outbound < perHost, nil
}

// queued wakes every Pending migration.
func (c *Controller) queued(ctx context.Context, _ client.Object) []reconcile.Request {
	var migrations kubevirtv1.VirtualMachineInstanceMigrationList
	_ = c.Client.List(ctx, &migrations) // The cache fails only while it stops.
	var requests []reconcile.Request
	for _, migration := range migrations.Items {
		if migration.Status.Phase == kubevirtv1.MigrationPending {
			requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&migration)})
		}
	}
	return requests
}
