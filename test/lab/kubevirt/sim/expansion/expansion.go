// Package expansion imitates how virt-launcher grows the disk images of a running VM.
package expansion

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// Controller grows disk images.
type Controller struct {
	Client client.Client
	Driver *storage.Driver
}

// Setup adds the controller to the manager. A VMI's status follows the capacity of its claims, which so need no watch.
func (c *Controller) Setup(mgr manager.Manager) error {
	return loop.New(mgr, "expansion", &kubevirtv1.VirtualMachineInstance{}).
		Watches(&kubevirtv1.KubeVirt{}, loop.All(c.Client, &kubevirtv1.VirtualMachineInstanceList{})).
		Complete(loop.Each(c.Client, c.reconcile))
}

func (c *Controller) reconcile(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	if config, err := virt.ReadConfig(ctx, c.Client); err != nil || !config.Enabled(virt.ExpandDisks) || !vmi.IsRunning() {
		return err
	}
	for _, volume := range vmi.Status.VolumeStatus {
		// Only a disk that the domain has gets a target.
		if info := volume.PersistentVolumeClaimInfo; info != nil && volume.Target != "" {
			if err := c.grow(ctx, vmi.Namespace, info.ClaimName); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Controller) grow(ctx context.Context, namespace, name string) error {
	claim, err := loop.Find[corev1.PersistentVolumeClaim](ctx, c.Client, namespace, name)
	if claim == nil || claim.Status.Phase != corev1.ClaimBound || *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock {
		return err
	}
	overhead, err := cdi.OverheadShare(ctx, c.Client, &claim.Spec)
	if err != nil {
		return err
	}
	return c.Driver.GrowImage(claim, int64(float64(storage.Room(claim))*(1-overhead)))
}
