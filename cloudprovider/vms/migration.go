package vms

import (
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// LastMigration returns the VMI's latest migration, whoever started it, or nil.
func (s State) LastMigration() *infrav1.Migration {
	if s.VMI == nil || s.VMI.Status.MigrationState == nil {
		return nil
	}
	state := s.VMI.Status.MigrationState
	migration := &infrav1.Migration{
		Phase:      infrav1.MigrationRunning,
		SourceHost: state.SourceNode, TargetHost: state.TargetNode,
		StartTime: state.StartTimestamp, EndTime: state.EndTimestamp,
	}
	switch {
	case state.Failed: // Before Completed, which a failed one may be too.
		migration.Phase, migration.Message = infrav1.MigrationFailed, state.FailureReason
	case state.Completed:
		migration.Phase = infrav1.MigrationSucceeded
	}
	return migration
}

// Evicted is true while KubeVirt holds up the drain of the VM's host, and leaves the way off it to Berth.
func (s State) Evicted() bool {
	return s.Host() != "" && s.VMI.DeletionTimestamp == nil && s.VMI.Status.EvacuationNodeName == s.Host() &&
		ptr.Deref(s.VMI.Spec.EvictionStrategy, "") == kubevirtv1.EvictionStrategyExternal
}
