package disks

import (
	"fmt"
	"slices"

	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

// ErrUnfenced says that there is no proof yet that the volume's last guest has stopped.
var ErrUnfenced = fmt.Errorf("%w until its guest is fenced", ErrInUse)

// newMachine lets the VM's record correct what the VMI suggests. A guest may outlive its VMI, and a VMI its guest.
func newMachine(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) machine {
	m := machine{vm: vm, vmi: vmi}
	if vm == nil {
		return m
	}
	m.guests, m.unreadable = record.ReadGuests(vm)
	if guest := m.guests.Of(vmi); guest != nil && guest.Fenced() && !vmi.IsFinal() {
		m.vmi = nil
	}
	return m
}

// over is true of a VM whose guests are all fenced, and that will start no other. Its deletion may wait for a dead host.
func (m machine) over() bool {
	return m.vm != nil && m.vm.DeletionTimestamp != nil && (m.vmi == nil || m.vmi.IsFinal()) &&
		len(m.guests.All) > 0 && m.guests.Find(func(guest record.Guest) bool { return !guest.Fenced() }) == nil
}

// unjudged is true if a guest's VMI has ended, and the manager has yet to say whether the guest has too. It may have any volume.
func (m machine) unjudged() bool {
	return m.guests.Find(func(guest record.Guest) bool {
		return !guest.Fenced() && !guest.Doubted() && (!guest.Is(m.vmi) || m.vmi.IsFinal())
	}) != nil
}

// requireFenced returns ErrUnfenced if a guest that is out of reach has the volume.
func (m machine) requireFenced(volume string) error {
	if m.unreadable != nil && m.presenceOf(volume).listed() {
		return fmt.Errorf("%w: %w", ErrUnfenced, m.unreadable)
	}
	if guest := m.guests.Find(func(guest record.Guest) bool { return slices.Contains(guest.Volumes, volume) }); guest != nil {
		return fmt.Errorf("%w: %s", ErrUnfenced, fencing.Explain(m.vm.Name, *guest))
	}
	return nil
}
