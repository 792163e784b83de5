package vms

import (
	"slices"
	"time"

	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/rootdisk"
)

// BlankGrace is how long a guest that has restarted blank gets to join again. Talos can; kubeadm's token has mostly expired.
const BlankGrace = 3 * time.Minute

// Endangers is true if the VM's deletion could free a volume that a guest still writes to, so that it needs the fencing finalizer.
// Once it is leaving, any guest counts: its host may have died unnoticed, and no finalizer can be added afterwards.
func (s State) Endangers(guests record.Guests, leaving bool) bool {
	outlives := func(claim string) bool {
		return !slices.ContainsFunc(s.VM.Spec.DataVolumeTemplates, func(t kubevirtv1.DataVolumeTemplateSpec) bool { return t.Name == claim })
	}
	return guests.Find(func(guest record.Guest) bool {
		return slices.ContainsFunc(guest.Volumes, outlives) || leaving && !guest.Fenced() && slices.ContainsFunc(disks.Claims(s.VM, s.VMI), outlives)
	}) != nil
}

// RunningSince returns when the guest started, or zero if none runs.
func (s State) RunningSince() time.Time {
	if s.VMI == nil || !s.VMI.IsRunning() {
		return time.Time{}
	}
	for _, transition := range s.VMI.Status.PhaseTransitionTimestamps {
		if transition.Phase == kubevirtv1.Running {
			return transition.PhaseTransitionTimestamp.Time
		}
	}
	return s.VMI.CreationTimestamp.Time
}

// RestartedBlank is true if the VM has restarted on a root disk that keeps nothing, and its Node is not back yet. Until it
// is, the record lists the earlier guest.
func (s State) RestartedBlank(guests record.Guests) bool {
	if s.RunningSince().IsZero() || guests.Find(func(guest record.Guest) bool { return !guest.Is(s.VMI) && !guest.Holds() }) == nil {
		return false
	}
	root := rootdisk.Of(&s.VMI.Spec)
	return root.Name != "" && !rootdisk.Persistent(root)
}

// CheckRejoined returns a problem if RestartedBlank.
func (s State) CheckRejoined() error {
	if guests, _ := record.ReadGuests(s.VM); !s.RestartedBlank(guests) {
		return nil
	}
	return problem.Stalled(infrav1.ReasonRestartedBlank,
		"VirtualMachine %s has restarted with a blank root disk, and its Node has not joined again; after %s Berth asks a MachineHealthCheck to replace it, or you can %s",
		client.ObjectKeyFromObject(s.VM), BlankGrace, s.replace())
}
