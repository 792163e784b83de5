package disks

import (
	"context"
	"errors"
	"fmt"

	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

// Admit has the last word on an attachment. It runs under the lock that WhileDetached holds.
type Admit func(context.Context, *kubevirtv1.VirtualMachine, *kubevirtv1.VirtualMachineInstance) error

// Attach returns once the disk is Ready in the VM's VMI. It takes its request back if another VM has got the volume first,
// or if the disk would hold up a migration or other disks.
//
// It does not wait for a VM that is stopped or migrating, but returns ErrNotNow: Kubernetes begins no detach of a volume
// while its attach is unanswered.
func (p *Plugger) Attach(ctx context.Context, vm string, disk Disk, admit Admit) error {
	a := &attachment{Plugger: p, vm: vm, disk: disk, admit: admit}
	err := p.drive(ctx, a.decide)
	if a.inTheWay || a.sent && errors.Is(err, ErrInUse) {
		if undone := (&detachment{Plugger: p, vm: vm, volume: disk.Volume, unused: a.inTheWay}).run(ctx); undone != nil {
			return fmt.Errorf("%s, and withdrawing from VM %s failed: %w", err.Error(), vm, undone)
		}
	}
	return err
}

// attachment is the progress of one call of Attach.
type attachment struct {
	*Plugger
	vm    string
	disk  Disk
	admit Admit

	// A request that was sent may have taken effect even if it was not accepted, as when its answer is lost.
	admitted, sent, accepted, seen bool
	// fresh says that the VMI lacked the volume when it was sent, so nobody in the guest uses it yet.
	fresh bool
	// inTheWay says that the call has failed, and that the volume must not stay.
	inTheWay bool
}

func (a *attachment) decide(ctx context.Context, infra *infracluster.Access) (step, error) {
	m, err := a.target(ctx, infra)
	if err != nil {
		return step{}, err
	}
	migrations, err := watchedMigrations(ctx, infra, a.vm)
	if err != nil {
		return step{}, err
	}
	at := m.presenceOf(a.disk.Volume)
	switch {
	case at.builtIn():
		return step{}, fmt.Errorf("%w: VM %s boots with %s", ErrInUse, a.vm, a.disk.Volume)
	case a.heldOffFor(m, migrations) != "":
		return a.holdOff(ctx, infra, migrations)
	case at.removing, at.status != nil && at.instance == nil:
		return waitFor("VM %s to finish detaching %s", a.vm, a.disk.Volume)
	}
	if err := a.disk.fits(m); err != nil {
		return step{}, err
	}
	switch {
	case !at.wanted():
		return a.towardsRequest(infra, m)
	case a.sent && !a.seen:
		return step{act: a.yieldToEarlier}, nil
	case a.disk.overflows(m, at):
		a.inTheWay = true
		return step{}, fmt.Errorf("%w: KubeVirt says of VM %s: %s; %s", ErrNoPort, a.vm, m.syncFailure(), portRemedy)
	case !at.ready():
		return waitFor("%s to become Ready in VM %s; %s", a.disk.Volume, a.vm, m.progress(at))
	case !a.admitted:
		return step{act: func(ctx context.Context) error { return a.confirm(ctx, infra) }}, nil
	}
	return step{}, nil
}

// heldOffFor returns what must happen before the VM can take the volume, or "".
func (a *attachment) heldOffFor(m machine, migrations []*migration) string {
	at := m.presenceOf(a.disk.Volume)
	switch guest := m.guests.Of(m.vmi); {
	case guest != nil && guest.Doubted():
		return "fencing: " + fencing.Explain(a.vm, *guest)
	case !m.running():
		return fmt.Sprintf("VM %s to run; it is %s", a.vm, m.vm.Status.PrintableStatus)
	case m.hasTarget(migrations) && (!at.wanted() || !at.ready() || a.overtaken(m)):
		return fmt.Sprintf("the migration of VM %s to end", a.vm)
	}
	return ""
}

// overtaken is true if the target of a migration may lack the volume. KubeVirt has no lock that keeps the two apart, and
// its target would wait until the volume leaves the VMI. Once memory is copied, the target has all that it needs.
func (a *attachment) overtaken(m machine) bool {
	at := m.presenceOf(a.disk.Volume)
	return m.running() && !m.copying() && (a.fresh || at.wanted() && !at.ready())
}

// holdOff ends the call, unless the watch is merely behind.
func (a *attachment) holdOff(ctx context.Context, infra *infracluster.Access, migrations []*migration) (step, error) {
	migrations, err := stillUnfinished(ctx, infra, migrations)
	if err != nil {
		return step{}, err
	}
	m, err := live(ctx, infra, a.vm)
	if err != nil {
		return step{}, err
	}
	if m.vm == nil {
		return step{}, fmt.Errorf("%w: %s/%s", ErrNoVM, infra.Namespace(), a.vm)
	}
	awaited := a.heldOffFor(m, migrations)
	if awaited == "" {
		return waitFor("the watch to catch up with VM %s", a.vm)
	}
	a.inTheWay = a.overtaken(m)
	return step{}, fmt.Errorf("%w: waiting for %s", ErrNotNow, awaited)
}

func (a *attachment) target(ctx context.Context, infra *infracluster.Access) (machine, error) {
	m, err := watched(ctx, infra, a.vm)
	if err == nil && m.vm == nil {
		m, err = read(ctx, a.vm, infra.VMs().Fetch, infra.VMIs().Peek)
	}
	if err == nil && (m.vm == nil || !a.ours(m) || m.vm.DeletionTimestamp != nil) {
		err = fmt.Errorf("%w: %s/%s", ErrNoVM, infra.Namespace(), a.vm)
	}
	return m, err
}

func (a *attachment) towardsRequest(infra *infracluster.Access, m machine) (step, error) {
	switch {
	case a.seen:
		return step{}, fmt.Errorf("somebody removed %s from VM %s before it was Ready", a.disk.Volume, a.vm)
	case a.accepted:
		return waitFor("VM %s to list %s", a.vm, a.disk.Volume)
	}
	return step{act: func(ctx context.Context) error { return a.add(ctx, infra, m) }}, nil
}

func (a *attachment) add(ctx context.Context, infra *infracluster.Access, m machine) error {
	unlock, err := a.volumes.Lock(ctx, "volume "+a.disk.Volume)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.admit(ctx, m.vm, m.vmi); err != nil {
		return err
	}
	if err := a.requireFree(ctx, a.disk.Volume, a.vm, a.disk.Shared); err != nil {
		return err
	}
	a.admitted = true
	err = a.request(ctx, a.vm, func() error {
		if err := a.requirePort(ctx, infra); err != nil {
			return err
		}
		a.sent, a.fresh = true, a.fresh || m.presenceOf(a.disk.Volume).instance == nil
		a.setUnseen(a.disk.Volume, a.vm, true)
		return a.api.AddVolume(ctx, a.vm, a.disk.options())
	})
	a.accepted = err == nil
	return err
}

// yieldToEarlier settles a race with another process, such as the volume's former cluster. The watch that shows this
// request has shown every earlier one, so whoever asked second finds the first here, and withdraws.
func (a *attachment) yieldToEarlier(ctx context.Context) error {
	a.setUnseen(a.disk.Volume, a.vm, false)
	a.seen = true
	return a.requireFree(ctx, a.disk.Volume, a.vm, a.disk.Shared)
}

// confirm vouches for an attachment that an earlier call began. That call may have ended before it could yield, and
// the watch may not yet show a detach that followed it.
func (a *attachment) confirm(ctx context.Context, infra *infracluster.Access) error {
	m, err := live(ctx, infra, a.vm)
	if err != nil {
		return err
	}
	if at := m.presenceOf(a.disk.Volume); !at.wanted() || !at.ready() {
		return retryable{fmt.Errorf("%s is leaving VM %s", a.disk.Volume, a.vm)}
	}
	a.setUnseen(a.disk.Volume, a.vm, false)
	if err := a.admit(ctx, m.vm, m.vmi); err != nil {
		return err
	}
	a.admitted = true
	return a.requireFree(ctx, a.disk.Volume, a.vm, a.disk.Shared)
}
