package migration

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// advance takes one step. What it changes in the VMI is stored before the migration's new phase is.
func (c *Controller) advance(ctx context.Context, j job) (time.Duration, error) {
	phase, state := j.Status.Phase, j.state()
	if j.DeletionTimestamp != nil {
		j.setCondition(kubevirtv1.VirtualMachineInstanceMigrationAbortRequested)
	}
	switch {
	case state != nil && state.Completed && !state.Failed:
		j.setPhase(kubevirtv1.MigrationSucceeded)
	case j.DeletionTimestamp != nil && (state == nil || phase == kubevirtv1.MigrationRunning):
		// Between the hand-off and the copying, nobody acts on a deletion.
		return 0, c.fail(ctx, j, "Live migration has been aborted")
	case j.vmi == nil || j.vmi.IsFinal() || j.vmi.DeletionTimestamp != nil || state != nil && state.Failed:
		return 0, c.fail(ctx, j, "VMI shut down during migration")
	case phase == kubevirtv1.MigrationPhaseUnset:
		j.setPhase(kubevirtv1.MigrationPending)
	case j.target == nil && phase != kubevirtv1.MigrationPending, j.target != nil && (j.target.DeletionTimestamp != nil || hosts.Finished(j.target)):
		return 0, c.fail(ctx, j, "Target pod is down")
	case phase == kubevirtv1.MigrationPending:
		return c.createPods(ctx, j)
	case j.held:
	case phase == kubevirtv1.MigrationScheduling:
		if !hosts.Running(j.target) || j.hotplugged() && !hosts.Running(j.attachment) {
			return c.awaitPods(ctx, j)
		}
		j.setPhase(kubevirtv1.MigrationScheduled)
	case phase == kubevirtv1.MigrationScheduled:
		if state == nil && j.hotplugged() && j.attachment == nil {
			return c.languish(ctx, j)
		}
		return 0, c.step(ctx, j, kubevirtv1.MigrationPreparingTarget, j.handOff)
	case state == nil:
		return 0, c.fail(ctx, j, "VMI's migration state was taken over by another migration job")
	case phase == kubevirtv1.MigrationPreparingTarget:
		if j.attachment != nil && slices.ContainsFunc(j.vmi.Status.VolumeStatus, j.lacks) {
			return c.languish(ctx, j)
		}
		j.setPhase(kubevirtv1.MigrationTargetReady)
	case phase == kubevirtv1.MigrationTargetReady:
		return 0, c.step(ctx, j, kubevirtv1.MigrationRunning, func() { state.StartTimestamp = new(metav1.Now()) })
	default:
		return c.copyMemory(ctx, j)
	}
	return 0, nil
}

// step applies a change to the VMI, and then enters the phase.
func (c *Controller) step(ctx context.Context, j job, phase kubevirtv1.VirtualMachineInstanceMigrationPhase, change func()) error {
	before := j.vmi.DeepCopy()
	change()
	j.setPhase(phase)
	return loop.Save(ctx, c.Client, before, j.vmi)
}

func (j job) handOff() {
	if j.state() != nil {
		return
	}
	j.vmi.Status.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{
		MigrationUID: j.UID,
		Mode:         kubevirtv1.MigrationPreCopy,
		SourceNode:   j.vmi.Status.NodeName,
		SourcePod:    virt.ActiveLauncherName(j.vmi),
		TargetNode:   j.target.Spec.NodeName,
		TargetPod:    j.target.Name,
	}
}

func (c *Controller) copyMemory(ctx context.Context, j job) (time.Duration, error) {
	for _, volume := range j.vmi.Status.VolumeStatus {
		if volume.Phase == kubevirtv1.VolumeReady && j.lacks(volume) {
			return 0, c.fail(ctx, j, "the target cannot open disk "+volume.Name)
		}
	}
	// A source that is down can report nothing, and one that is up gives up a target that is.
	if down, err := hosts.IsDown(ctx, c.Live, j.vmi.Status.NodeName); down || err != nil {
		return time.Second, err
	}
	if down, err := hosts.IsDown(ctx, c.Live, j.target.Spec.NodeName); err != nil {
		return 0, err
	} else if down {
		return 0, c.fail(ctx, j, "lost the connection to the target")
	}
	if left := c.copying.Left(j.UID, c.Timing.Copy); left > 0 {
		return left, nil
	}
	if reason, failing := c.failing.Load(client.ObjectKeyFromObject(j.vmi)); failing {
		return 0, c.fail(ctx, j, reason.(string))
	}
	return 0, c.step(ctx, j, kubevirtv1.MigrationSucceeded, func() {
		state := j.state()
		state.Completed, state.EndTimestamp = true, new(metav1.Now())
		j.vmi.Status.NodeName, j.vmi.Status.EvacuationNodeName = state.TargetNode, ""
		metav1.SetMetaDataLabel(&j.vmi.ObjectMeta, kubevirtv1.NodeNameLabel, state.TargetNode)
	})
}

// fail leaves the VMI where it is. One that was never handed to the target does not hear of the migration at all.
func (c *Controller) fail(ctx context.Context, j job, reason string) error {
	state := j.state()
	if state == nil || state.Failed {
		j.setPhase(kubevirtv1.MigrationFailed)
		return nil
	}
	return c.step(ctx, j, kubevirtv1.MigrationFailed, func() {
		state.Failed, state.Completed, state.FailureReason, state.EndTimestamp = true, true, reason, new(metav1.Now())
		if j.DeletionTimestamp != nil {
			state.AbortRequested, state.AbortStatus = true, kubevirtv1.MigrationAbortSucceeded
		}
	})
}
