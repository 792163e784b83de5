package migration

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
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
	switch {
	case state != nil && state.Completed && !state.Failed:
		j.setPhase(kubevirtv1.MigrationSucceeded)
	case j.DeletionTimestamp != nil:
		return 0, c.fail(ctx, j, "Live migration has been aborted")
	case j.vmi == nil || j.vmi.IsFinal() || j.vmi.DeletionTimestamp != nil || state != nil && state.Failed:
		return 0, c.fail(ctx, j, "VMI shut down during migration")
	case phase == kubevirtv1.MigrationPhaseUnset:
		j.setPhase(kubevirtv1.MigrationPending)
	case phase == kubevirtv1.MigrationPending:
		return 0, c.createTarget(ctx, j)
	case j.target == nil || j.target.DeletionTimestamp != nil || hosts.Finished(j.target):
		return 0, c.fail(ctx, j, "Target pod is down")
	case phase == kubevirtv1.MigrationScheduling:
		return c.awaitTarget(ctx, j)
	case phase == kubevirtv1.MigrationScheduled:
		return 0, c.step(ctx, j, kubevirtv1.MigrationPreparingTarget, j.handOff)
	case state == nil:
		return 0, c.fail(ctx, j, "VMI's migration state was taken over by another migration job")
	case phase == kubevirtv1.MigrationPreparingTarget:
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

// createTarget renders the target from the VMI. Nothing but the VMI and its boot disks keeps it in the source's zone.
func (c *Controller) createTarget(ctx context.Context, j job) error {
	if !j.vmi.IsRunning() {
		return nil
	}
	pod := virt.Launcher(j.vmi, j.targetName())
	pod.Labels[kubevirtv1.MigrationJobLabel] = string(j.UID)
	pod.Annotations[kubevirtv1.MigrationJobNameAnnotation] = j.Name
	selector := map[string]string{}
	maps.Copy(selector, j.Spec.AddedNodeSelector)
	maps.Copy(selector, pod.Spec.NodeSelector)
	pod.Spec.NodeSelector = selector

	affinity := cmp.Or(pod.Spec.Affinity, &corev1.Affinity{})
	apart := cmp.Or(affinity.PodAntiAffinity, &corev1.PodAntiAffinity{})
	apart.RequiredDuringSchedulingIgnoredDuringExecution = append(apart.RequiredDuringSchedulingIgnoredDuringExecution, corev1.PodAffinityTerm{
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{
			kubevirtv1.CreatedByLabel: string(j.vmi.UID), kubevirtv1.AppLabel: pod.Labels[kubevirtv1.AppLabel],
		}},
		TopologyKey: corev1.LabelHostname,
	})
	pod.Spec.Affinity, affinity.PodAntiAffinity = affinity, apart
	j.setPhase(kubevirtv1.MigrationScheduling)
	return loop.Create(ctx, c.Client, pod)
}

// awaitTarget waits for the target Pod, and then for the hot-plugged volumes to reach its host.
func (c *Controller) awaitTarget(ctx context.Context, j job) (time.Duration, error) {
	awaited := j.target
	if volumes := virt.Hotplugged(&j.vmi.Spec); hosts.Running(j.target) && len(volumes) > 0 {
		attachment := virt.Attachment(j.vmi, j.target, volumes...)
		var err error
		if awaited, err = loop.Find[corev1.Pod](ctx, c.Client, j.Namespace, attachment.Name); awaited == nil {
			return 0, errors.Join(err, loop.Create(ctx, c.Client, attachment))
		}
	}
	if hosts.Running(awaited) {
		j.setPhase(kubevirtv1.MigrationScheduled)
		return 0, nil
	}
	timeout := pendingTimeout
	if hosts.Unschedulable(awaited) != nil {
		timeout = min(timeout, c.Timing.UnschedulableTimeout)
	}
	if left := c.pending.Left(j.UID, timeout); left > 0 {
		return left, nil
	}
	return 0, c.fail(ctx, j, "Target pod did not start in time")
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
	key := client.ObjectKeyFromObject(j.vmi)
	if _, held := c.held.Load(key); held {
		return 0, nil
	}
	if left := c.copying.Left(j.UID, c.Timing.Copy); left > 0 {
		return left, nil
	}
	if reason, failing := c.failing.Load(key); failing {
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
