package disks

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
)

// +kubebuilder:rbac:groups=subresources.kubevirt.io,resources=virtualmachines/restart,verbs=update

// stuckWith is true if a VMI that has not started is all that keeps a volume in the machine. KubeVirt changes the volumes
// only of a VMI that runs, and runs none until it has them all.
func (m machine) stuckWith(at presence) bool {
	if m.vm == nil || m.vmi == nil || m.vmi.DeletionTimestamp != nil || !m.vmi.IsUnprocessed() && !m.vmi.IsScheduling() && !m.vmi.IsScheduled() {
		return false
	}
	if at.template == nil {
		return at.instance != nil || at.adding != nil
	}
	return at.instance != nil && at.removing
}

// towardsReplacement has such a VMI replaced by one without the volume. No guest has run in it, so nothing is lost.
func (d *detachment) towardsReplacement(infra *infracluster.Access, m machine) (step, error) {
	const kept = "VM %s to start or be stopped, as KubeVirt takes no volume out of a VMI that has yet to run; %s"
	switch strategy, _ := m.vm.RunStrategy(); {
	case len(m.vm.Status.StateChangeRequests) > 0, strategy == kubevirtv1.RunStrategyHalted:
		return waitFor("the VMI %s, which has not started, to end", d.vm)
	case strategy == kubevirtv1.RunStrategyOnce:
		return waitFor(kept, d.vm, "the run strategy Once allows no restart")
	case d.restartDenied:
		return waitFor(kept, d.vm, "to restart it, the infra credential needs permission to update virtualmachines/restart in group "+kubevirtv1.SubresourceGroupName)
	}
	return step{act: func(ctx context.Context) error {
		return d.request(ctx, d.vm, func() error { return d.restart(ctx, infra) })
	}}, nil
}

// restart looks once more, because the call takes no precondition and the guest may have started.
func (d *detachment) restart(ctx context.Context, infra *infracluster.Access) error {
	m, err := live(ctx, infra, d.vm)
	if err != nil {
		return err
	}
	if !d.ours(m) || !m.stuckWith(m.presenceOf(d.volume)) || len(m.vm.Status.StateChangeRequests) > 0 {
		return fmt.Errorf("the VMI %s has just changed", d.vm)
	}
	err = d.api.Restart(ctx, d.vm)
	if d.restartDenied = apierrors.IsForbidden(err); d.restartDenied {
		return nil
	}
	return err
}
