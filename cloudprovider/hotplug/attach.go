package hotplug

import (
	"context"
	"errors"
	"fmt"

	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/cloudprovider"
)

// Admit has the last word on an attachment. It runs under the lock that WhileDetached holds.
type Admit func(context.Context, *kubevirtv1.VirtualMachine, *kubevirtv1.VirtualMachineInstance) error

// Attach returns once the disk is Ready in the VM's VMI. It waits for a VM that is stopped or migrating, and takes its request
// back if another VM has got the volume first.
func (p *Plugger) Attach(ctx context.Context, vm string, disk Disk, admit Admit) error {
	a := &attachment{Plugger: p, vm: vm, disk: disk, admit: admit}
	err := p.drive(ctx, a.decide)
	if a.sent && errors.Is(err, ErrInUse) {
		if undone := p.Detach(ctx, vm, disk.Volume); undone != nil {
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
}

func (a *attachment) decide(ctx context.Context, infra *cloudprovider.Infra) (step, error) {
	m, err := a.target(ctx, infra)
	if err != nil {
		return step{}, err
	}
	at := m.presenceOf(a.disk.Volume)
	switch {
	case at.builtIn():
		return step{}, fmt.Errorf("%w: VM %s boots with %s", ErrInUse, a.vm, a.disk.Volume)
	case at.removing, at.status != nil && at.instance == nil:
		return waitFor("VM %s to finish detaching %s", a.vm, a.disk.Volume)
	}
	if err := a.disk.fits(m); err != nil {
		return step{}, err
	}
	switch {
	case !at.wanted():
		return a.towardsRequest(m)
	case a.sent && !a.seen:
		return step{act: a.yieldToEarlier}, nil
	case !at.ready() || !m.running():
		return waitFor("%s to become Ready in VM %s; %s", a.disk.Volume, a.vm, at.progress())
	case !a.admitted:
		return step{act: func(ctx context.Context) error { return a.confirm(ctx, infra) }}, nil
	}
	return step{}, nil
}

func (a *attachment) target(ctx context.Context, infra *cloudprovider.Infra) (machine, error) {
	m, err := watched(ctx, infra, a.vm)
	if err == nil && m.vm == nil {
		m, err = read(ctx, a.vm, infra.VMs().Fetch, infra.VMIs().Peek)
	}
	if err == nil && (m.vm == nil || !a.ours(m) || m.vm.DeletionTimestamp != nil) {
		err = fmt.Errorf("%w: %s/%s", ErrNoVM, infra.Namespace(), a.vm)
	}
	return m, err
}

func (a *attachment) towardsRequest(m machine) (step, error) {
	switch {
	case a.seen:
		return step{}, fmt.Errorf("somebody removed %s from VM %s before it was Ready", a.disk.Volume, a.vm)
	case a.accepted:
		return waitFor("VM %s to list %s", a.vm, a.disk.Volume)
	case !m.running():
		return waitFor("VM %s to run; it is %s", a.vm, m.vm.Status.PrintableStatus)
	case m.migrating():
		return waitFor("the migration of VM %s to end", a.vm)
	}
	return step{act: func(ctx context.Context) error { return a.add(ctx, m) }}, nil
}

func (a *attachment) add(ctx context.Context, m machine) error {
	unlock, err := a.volumes.Lock(ctx, "volume "+a.disk.Volume)
	if err != nil {
		return err
	}
	defer unlock()
	if err := a.admit(ctx, m.vm, m.vmi); err != nil {
		return err
	}
	if err := a.requireFree(ctx, a.disk.Volume, a.excuses); err != nil {
		return err
	}
	a.admitted, a.sent = true, true
	a.setUnseen(a.disk.Volume, a.vm, true)
	err = a.request(ctx, a.vm, func() error { return a.api.AddVolume(ctx, a.vm, a.disk.options()) })
	a.accepted = err == nil
	return err
}

func (a *attachment) excuses(name string, m machine) bool {
	return name == a.vm || a.disk.Shared && a.ours(m)
}

// yieldToEarlier settles a race with another process, such as the volume's former cluster. The watch that shows this
// request has shown every earlier one, so whoever asked second finds the first here, and withdraws.
func (a *attachment) yieldToEarlier(ctx context.Context) error {
	a.setUnseen(a.disk.Volume, a.vm, false)
	a.seen = true
	return a.requireFree(ctx, a.disk.Volume, a.excuses)
}

// confirm vouches for an attachment that an earlier call began. That call may have ended before it could yield, and
// the watch may not yet show a detach that followed it.
func (a *attachment) confirm(ctx context.Context, infra *cloudprovider.Infra) error {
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
	return a.requireFree(ctx, a.disk.Volume, a.excuses)
}
