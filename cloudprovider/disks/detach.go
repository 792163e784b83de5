package disks

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Detach returns once the volume is gone from the VM's template, its pending requests and its VMI. It leaves alone
// somebody else's VM, and a disk that was not hot-plugged. A VMI that has not started is replaced. It returns ErrUnfenced
// while a guest that is out of reach has the volume.
func (p *Plugger) Detach(ctx context.Context, vm, volume string) error {
	return (&detachment{Plugger: p, vm: vm, volume: volume}).run(ctx)
}

// Withdraw is Detach for a reconciler, which must not block. It makes the request that is due, if one is, and returns what
// is awaited, or "" if it has nothing to do with the VM.
func (p *Plugger) Withdraw(ctx context.Context, infra *infracluster.Access, vm, volume string) (waitingFor string, err error) {
	d := &detachment{Plugger: p, vm: vm, volume: volume}
	var m machine
	var next step
	// Nothing remembers an earlier request, and the watch may not show it yet.
	for _, look := range []func(context.Context, *infracluster.Access, string) (machine, error){watched, live} {
		if m, err = look(ctx, infra, vm); err == nil {
			next, err = d.next(infra, m)
		}
		if err != nil || next.waitingFor != "" {
			return next.waitingFor, err
		}
	}
	if next.act == nil {
		return "", nil
	}
	if err = next.act(ctx); d.restartDenied {
		next, err = d.next(infra, m)
	}
	return cmp.Or(next.waitingFor, fmt.Sprintf("%s to leave VM %s", volume, vm)), err
}

// detachment is the progress of one call of Detach.
type detachment struct {
	*Plugger
	vm, volume string
	// unused says that the guest has not been told of the volume, which may then leave a migration that is about to start.
	unused bool

	askedVM, askedVMI, restartDenied bool
}

func (d *detachment) run(ctx context.Context) error {
	if err := d.drive(ctx, d.decide); err != nil {
		return err
	}
	d.setUnseen(d.volume, d.vm, false)
	return nil
}

func (d *detachment) decide(ctx context.Context, infra *infracluster.Access) (step, error) {
	m, err := watched(ctx, infra, d.vm)
	if err == nil && !d.holds(m) {
		// The watch may not yet show an attach that was given up a moment ago.
		m, err = live(ctx, infra, d.vm)
	}
	if err != nil {
		return step{}, err
	}
	return d.next(infra, m)
}

func (d *detachment) next(infra *infracluster.Access, m machine) (step, error) {
	at := m.presenceOf(d.volume)
	switch unfenced := m.requireFenced(d.volume); {
	case d.ours(m) && unfenced != nil:
		return step{}, unfenced
	case d.ours(m) && m.unjudged():
		return waitFor("Berth's manager to confirm that the last guest of VM %s has stopped", d.vm)
	case !d.holds(m):
		return step{}, nil
	case m.vm != nil && m.vm.DeletionTimestamp != nil:
		return waitFor("the deletion of VM %s to finish", d.vm)
	case m.copying(), m.handedOff() && at.ready() && !d.unused:
		// Before the hand-off a detach does no harm, as a target may have more volumes than it needs.
		return waitFor("the migration of VM %s to end", d.vm)
	case at.template != nil && !at.removing && !d.askedVM:
		return step{act: func(ctx context.Context) error { return d.removeFromVM(ctx, at.template.Name) }}, nil
	case m.stuckWith(at):
		return d.towardsReplacement(infra, m)
	case m.vmi != nil && m.vmi.IsFinal() && len(m.requests()) > 0:
		return waitFor("the VMI %s, which has ended, to be deleted; until then KubeVirt acts on no volume request", d.vm)
	case at.wanted(), at.removing:
		// A pending add cannot be cancelled. It is removed once it has reached the template.
		return waitFor("KubeVirt to act on the volume requests of VM %s", d.vm)
	case at.instance != nil && m.running() && !d.askedVMI:
		return step{act: func(ctx context.Context) error { return d.removeFromVMI(ctx, at.instance.Name) }}, nil
	}
	return waitFor("%s to leave the VMI %s; %s", d.volume, d.vm, m.progress(at))
}

func (d *detachment) holds(m machine) bool {
	at := m.presenceOf(d.volume)
	return d.ours(m) && at.listed() && !at.builtIn()
}

func (d *detachment) removeFromVM(ctx context.Context, name string) error {
	err := d.request(ctx, d.vm, func() error { return d.api.RemoveVolume(ctx, d.vm, name) })
	d.askedVM = err == nil
	return err
}

// removeFromVMI is for a VMI that outlives its VM, and for early kubevirt-csi, which attached to the VMI alone.
func (d *detachment) removeFromVMI(ctx context.Context, name string) error {
	err := d.request(ctx, d.vm, func() error { return d.api.RemoveInstanceVolume(ctx, d.vm, name) })
	// Under the declarative gate this call is refused, because the VM controller is about to do the same.
	if d.askedVMI = err == nil || apierrors.IsBadRequest(err); d.askedVMI {
		return nil
	}
	return err
}
