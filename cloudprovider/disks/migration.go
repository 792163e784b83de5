package disks

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
)

type migration = kubevirtv1.VirtualMachineInstanceMigration

// watchedMigrations returns a VM's unfinished migrations, or none if the credential may not read them.
func watchedMigrations(ctx context.Context, infra *infracluster.Access, vm string) ([]*migration, error) {
	all, err := infra.Migrations().List(ctx, labels.SelectorFromValidatedSet(labels.Set{kubevirtv1.MigrationSelectorLabel: vm}))
	if infracluster.IsUnreadable(err) {
		return nil, nil
	}
	return slices.DeleteFunc(all, (*migration).IsFinal), err
}

// stillUnfinished asks the API server about watched migrations.
func stillUnfinished(ctx context.Context, infra *infracluster.Access, watched []*migration) ([]*migration, error) {
	var unfinished []*migration
	for _, seen := range watched {
		now, err := infracluster.OrNil(infra.Migrations().Fetch(ctx, seen.Name))
		if err != nil {
			return nil, err
		}
		if now != nil && !now.IsFinal() {
			unfinished = append(unfinished, now)
		}
	}
	return unfinished, nil
}

// hasTarget is true if a migration may have made its target Pod. That Pod gets the volumes of one moment and no later
// one, long before the VMI tells of the migration. Pending is the phase both of a migration in KubeVirt's queue, which
// has no Pod, and of one that waits for its Pods.
func (m machine) hasTarget(unfinished []*migration) bool {
	return m.handedOff() || slices.ContainsFunc(unfinished, func(migration *migration) bool {
		phase := migration.Status.Phase
		return len(m.vmi.Status.ActivePods) > 1 || phase != kubevirtv1.MigrationPhaseUnset && phase != kubevirtv1.MigrationPending
	})
}

// handedOff is true from when a migration's target host prepares for the guest.
func (m machine) handedOff() bool {
	if !m.running() {
		return false
	}
	state := m.vmi.Status.MigrationState
	return state != nil && !state.Completed && !state.Failed && state.EndTimestamp == nil
}

// copying is true while the guest's memory is on its way. KubeVirt then changes none of its disks.
func (m machine) copying() bool {
	return m.handedOff() && m.vmi.Status.MigrationState.StartTimestamp != nil
}
