package migration

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	// pendingTimeout is KubeVirt's for a target Pod that does not start.
	pendingTimeout = 15 * time.Minute
	// quotaRetry stands in for KubeVirt's watch of quotas.
	quotaRetry = time.Second
)

// renderTarget renders the target from the VMI. Nothing but the VMI and its boot disks keeps it in the source's zone.
func (j job) renderTarget() *corev1.Pod {
	pod := j.sign(virt.Launcher(j.vmi, j.targetName()))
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
	return pod
}

func (j job) sign(pod *corev1.Pod) *corev1.Pod {
	pod.Labels[kubevirtv1.MigrationJobLabel] = string(j.UID)
	pod.Annotations[kubevirtv1.MigrationJobNameAnnotation] = j.Name
	return pod
}

// createPods is the phase Pending. A VMI with hot-plugged volumes stays in it until the target's attachment Pod runs,
// which is made here or never, with the volumes of this moment.
func (c *Controller) createPods(ctx context.Context, j job) (time.Duration, error) {
	switch {
	case j.target == nil && !j.vmi.IsRunning():
		return 0, nil
	case j.target == nil:
		err := c.dequeue(ctx, j)
		if err != nil && strings.Contains(err.Error(), "exceeded quota") {
			j.setCondition(kubevirtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota)
			return quotaRetry, nil
		}
		return 0, err
	case !j.hotplugged(), hosts.Running(j.attachment):
		j.Status.Conditions = nil
		j.moveOn(kubevirtv1.MigrationScheduling)
		return 0, nil
	case hosts.Running(j.target) && j.attachment == nil:
		return 0, loop.Create(ctx, c.Client, j.sign(virt.Attachment(j.vmi, j.target, virt.Hotplugged(&j.vmi.Spec)...)))
	}
	return c.awaitPods(ctx, j)
}

// awaitPods times out a target that does not come about. KubeVirt has a timeout for the launcher alone.
func (c *Controller) awaitPods(ctx context.Context, j job) (time.Duration, error) {
	if hosts.Running(j.target) {
		if j.attachment == nil || hosts.Unschedulable(j.attachment) != nil {
			return c.languish(ctx, j)
		}
		return 0, nil
	}
	timeout := pendingTimeout
	if hosts.Unschedulable(j.target) != nil {
		timeout = min(timeout, c.Timing.UnschedulableTimeout)
	}
	if left := c.pending.Left(j.UID, timeout); left > 0 {
		return left, nil
	}
	return 0, c.fail(ctx, j, "Target pod did not start in time")
}

// languish is a target that lacks a volume. Nothing mends that, and its launcher exits when no guest has come.
func (c *Controller) languish(ctx context.Context, j job) (time.Duration, error) {
	if left := c.idle.Left(j.UID, c.Timing.TargetTimeout); left > 0 {
		return left, nil
	}
	return 0, hosts.Exit(ctx, c.Client, j.target, corev1.PodFailed)
}

func (j job) hotplugged() bool {
	return len(virt.Hotplugged(&j.vmi.Spec)) > 0 ||
		slices.ContainsFunc(j.vmi.Status.VolumeStatus, func(s kubevirtv1.VolumeStatus) bool { return s.HotplugVolume != nil })
}

// lacks reports whether the target's attachment Pod is without a hot-plugged volume that the VMI reports.
func (j job) lacks(volume kubevirtv1.VolumeStatus) bool {
	return volume.HotplugVolume != nil && (j.attachment == nil || !virt.Mounts(j.attachment, volume.Name))
}
