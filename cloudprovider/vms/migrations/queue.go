package migrations

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Standing is how far a VMI's unfinished migration has come, whoever started it.
type Standing struct {
	// Queued is true until KubeVirt takes the migration up. It runs only a few at a time, off one host and in all.
	Queued bool
	// QueueMoved is when another migration last made progress, or zero. Those of other namespaces cannot be seen.
	QueueMoved time.Time
}

// Standing returns nil if the VMI has no unfinished migration.
func (m Migration) Standing(ctx context.Context) (*Standing, error) {
	own, err := m.Infra.Migrations().List(ctx, labels.SelectorFromValidatedSet(m.labels()))
	if infracluster.IsUnreadable(err) {
		return nil, nil // Run reports that.
	}
	i := slices.IndexFunc(own, func(migration *kubevirtv1.VirtualMachineInstanceMigration) bool { return !migration.IsFinal() })
	if i < 0 {
		return nil, err
	}
	if !queued(own[i].Status.Phase) {
		return &Standing{}, nil
	}
	all, err := m.Infra.Migrations().List(ctx, labels.Everything())
	standing := &Standing{Queued: true}
	for _, other := range all {
		if moved := lastProgress(other); moved.After(standing.QueueMoved) {
			standing.QueueMoved = moved
		}
	}
	return standing, err
}

func queued(phase kubevirtv1.VirtualMachineInstanceMigrationPhase) bool {
	return phase == kubevirtv1.MigrationPhaseUnset || phase == kubevirtv1.MigrationPending
}

// lastProgress counts all the time that memory is copied, since KubeVirt fails a migration that stalls there.
func lastProgress(migration *kubevirtv1.VirtualMachineInstanceMigration) (last time.Time) {
	now := time.Now()
	if migration.Status.Phase == kubevirtv1.MigrationRunning {
		return now
	}
	for _, transition := range migration.Status.PhaseTransitionTimestamps {
		if !queued(transition.Phase) {
			last = transition.PhaseTransitionTimestamp.Time
		}
	}
	// The infra cluster's clock may be ahead.
	return slices.MinFunc([]time.Time{last, now}, time.Time.Compare)
}
