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
	if ready.Status == corev1.ConditionTrue || !s.Runs() {
		return 0
	}
	return max(0, ready.LastTransitionTime.Add(briefGap).Sub(now))
}

// Silent is true of a running VMI that reports no address, as it does in a migration or while its guest agent restarts.
func (s State) Silent() bool {
	return s.Runs() && !slices.ContainsFunc(s.VMI.Status.Interfaces, addressed)
}

// Runs is true of a VM whose VMI runs and is not on its way out. The Ready condition does not count, as that can drop in a migration.
func (s State) Runs() bool {
	return s.VM != nil && s.VM.DeletionTimestamp == nil && s.VMI != nil && s.VMI.IsRunning() && s.VMI.DeletionTimestamp == nil
}

func addressed(nic kubevirtv1.VirtualMachineInstanceNetworkInterface) bool {
	return nic.Name != "" && (nic.IP != "" || len(nic.IPs) > 0)
}
