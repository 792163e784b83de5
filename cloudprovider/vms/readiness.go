package vms

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/reported"
)

// briefGap is far longer than the switch between launchers at the end of a migration, and shorter than the silence
// after which the tenant itself gives a Node up.
const briefGap = 30 * time.Second

// ReadyGrace returns how much longer a running VMI that has stopped being ready should be taken for ready.
func (s State) ReadyGrace(now time.Time) time.Duration {
	ready := reported.ByVMI(s.VMI, kubevirtv1.VirtualMachineInstanceReady)
	if ready.Status == corev1.ConditionTrue {
		return 0
	}
	return s.graceSince(ready.LastTransitionTime.Time, now)
}

// AddressGrace returns how much longer a running VMI that reports no address should be taken to have its last ones. A
// migration hides them until the guest agent has reconnected.
func (s State) AddressGrace(now time.Time) time.Duration {
	migration := s.LastMigration()
	switch {
	case s.VMI == nil, slices.ContainsFunc(s.VMI.Status.Interfaces, addressed):
		return 0
	case migration == nil:
		return s.ReadyGrace(now)
	case migration.EndTime == nil:
		return s.graceSince(now, now)
	}
	return max(s.graceSince(migration.EndTime.Time, now), s.ReadyGrace(now))
}

func addressed(nic kubevirtv1.VirtualMachineInstanceNetworkInterface) bool {
	return nic.Name != "" && (nic.IP != "" || len(nic.IPs) > 0)
}

func (s State) graceSince(start, now time.Time) time.Duration {
	if s.VMI == nil || !s.VMI.IsRunning() || s.VMI.DeletionTimestamp != nil || s.VM.DeletionTimestamp != nil {
		return 0
	}
	return max(0, start.Add(briefGap).Sub(now))
}
