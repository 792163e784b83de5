package relocation

import (
	"context"
	"errors"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
)

// detach succeeds once no VM outside the target lists the volume. Nothing else ends the wait: a guest on a host that is
// only cut off goes on writing.
//
// It runs in both modes, as a pod may have started in the source just before the handover, and the source can no longer
// detach anything.
func (p *pass) detach(ctx context.Context, m *move) error {
	const held = "waiting for VM %s to let go of volume %s; if it is not one of the source's machines, take the volume out of it"
	if err := p.withdraw(ctx, m); err != nil {
		return err
	}
	for _, user := range p.users[m.Volume] {
		if !user.Ours && user.Mounts {
			return stillMounted(infrav1.ReasonWaitingForDetach, user, m)
		} else if !user.Ours {
			return problem.Waiting(infrav1.ReasonWaitingForDetach, held, user.VM, m.Volume)
		}
	}
	listed, err := p.listed()
	if vm := p.outsider(listed, m); vm != "" {
		return problem.Polled(infrav1.ReasonWaitingForDetach, held, vm, m.Volume)
	}
	return err
}

func stillMounted(reason string, user disks.User, m *move) error {
	return problem.Waiting(reason, "waiting for VM %s to unmount the shared filesystem %s; stop the pods that use it there, or stop the VM", user.VM, m.Volume)
}

// withdraw takes the volume out of the VMs of the cluster that has lost it.
func (p *pass) withdraw(ctx context.Context, m *move) error {
	tenancy := &m.volume.Tenancy
	if !inFlight(tenancy) {
		return nil
	}
	plug, err := volumes.Plugger(p.infra.Connection, tenancy.Move.From)
	if err != nil {
		return err
	}
	var wait error
	for _, user := range p.users[m.Volume] {
		waitingFor, err := plug.Withdraw(ctx, p.infra, user.VM, m.Volume)
		switch {
		case errors.Is(err, disks.ErrRefused):
			return problem.Unwatched(infrav1.ReasonRejected, "%v", err)
		case errors.Is(err, disks.ErrUnfenced):
			wait = problem.Stalled(infrav1.ReasonWaitingForFencing, "%v", err)
		case err != nil:
			return err
		case waitingFor != "":
			wait = problem.Waiting(infrav1.ReasonWaitingForDetach, "waiting for %s", waitingFor)
		}
	}
	return wait
}
