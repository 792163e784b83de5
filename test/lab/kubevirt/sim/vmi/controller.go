// Package vmi imitates what virt-controller and virt-handler do for a VirtualMachineInstance.
package vmi

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const byClaim = "claims"

// Controller runs each VMI in a launcher Pod, which the real scheduler places.
type Controller struct {
	Client client.Client
	// Live reads past the cache.
	Live client.Reader
	// BootDelay is how long a VMI stays Scheduled.
	BootDelay time.Duration

	boots     loop.Timers
	addresses atomic.Uint32
}

// instance is a VMI with what was observed around it.
type instance struct {
	*kubevirtv1.VirtualMachineInstance
	config   *virt.Config
	backings map[string]virt.Backing
	pods     []corev1.Pod
	// launcher is the Pod of the guest, or nil.
	launcher *corev1.Pod
	// cutOff says that virt-handler cannot report.
	cutOff bool
}

// syncError is a failure that the VMI reports in its Synchronized condition.
type syncError struct{ reason, message string }

func (e *syncError) Error() string { return e.message }

// Setup adds the controller to the manager.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &kubevirtv1.VirtualMachineInstance{}, byClaim, func(obj client.Object) []string {
		return virt.ClaimNames(&obj.(*kubevirtv1.VirtualMachineInstance).Spec)
	}); err != nil {
		return err
	}
	users := loop.Indexed(c.Client, &kubevirtv1.VirtualMachineInstanceList{}, byClaim)
	return loop.New(mgr, "vmi", &kubevirtv1.VirtualMachineInstance{}).
		Watches(&corev1.Pod{}, loop.Named(virt.InstanceName)).
		Watches(&corev1.Node{}, loop.All(c.Client, &kubevirtv1.VirtualMachineInstanceList{}), builder.WithPredicates(hosts.GoesOrComes)).
		Watches(&cdiv1.DataVolume{}, users).
		Watches(&corev1.PersistentVolumeClaim{}, users).
		Complete(loop.Timed(c.Client, c.reconcile))
}

func (c *Controller) reconcile(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) (time.Duration, error) {
	in, err := c.observe(ctx, vmi)
	if err != nil {
		return 0, err
	}
	if vmi.IsFinal() {
		return 0, c.cleanUp(ctx, in)
	}
	before := vmi.DeepCopy()
	wait, failure := c.advance(ctx, in)
	if reported, ok := errors.AsType[*syncError](failure); ok {
		virt.SetCondition(vmi, kubevirtv1.VirtualMachineInstanceSynchronized, false, reported.reason, reported.message)
	} else if failure == nil {
		virt.RemoveCondition(vmi, kubevirtv1.VirtualMachineInstanceSynchronized)
	}
	in.reportReadiness()
	return wait, errors.Join(failure, loop.Save(ctx, c.Client, before, vmi), c.retireLaunchers(ctx, in))
}

func (c *Controller) observe(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) (in *instance, err error) {
	in = &instance{VirtualMachineInstance: vmi}
	if in.config, err = virt.ReadConfig(ctx, c.Client); err != nil {
		return nil, err
	}
	if in.backings, err = virt.Backings(ctx, c.Client, vmi.Namespace, &vmi.Spec); err != nil {
		return nil, err
	}
	if in.cutOff, err = hosts.IsDown(ctx, c.Client, vmi.Status.NodeName); err != nil {
		return nil, err
	}
	if err := in.listPods(ctx, c.Client); err != nil {
		return nil, err
	}
	// The cache may lag behind a launcher that was just made, or that a migration has just moved the guest to.
	missing := in.launcher == nil && (!vmi.IsUnprocessed() || vmi.DeletionTimestamp != nil)
	if missing || vmi.IsRunning() && !hosts.Running(in.launcher) {
		return in, in.listPods(ctx, c.Live)
	}
	return in, nil
}

func (in *instance) listPods(ctx context.Context, c client.Reader) error {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(in.Namespace), client.MatchingLabels{kubevirtv1.CreatedByLabel: string(in.UID)})
	in.pods = pods.Items
	in.launcher = in.pod(virt.ActiveLauncherName(in.VirtualMachineInstance))
	return err
}

func (in *instance) pod(name string) *corev1.Pod {
	for i := range in.pods {
		if in.pods[i].Name == name {
			return &in.pods[i]
		}
	}
	return nil
}

func (c *Controller) advance(ctx context.Context, in *instance) (time.Duration, error) {
	// virt-controller fails a VMI whose launcher is missing, and does not ask whether its guest has stopped.
	if in.cutOff && in.launcher != nil {
		return 0, nil
	}
	// virt-handler has no guest to report on, so such a VMI ends only when its launcher has gone.
	if in.IsScheduled() && in.DeletionTimestamp != nil && in.launcher != nil {
		return 0, errors.Join(hosts.Exit(ctx, c.Client, in.launcher, corev1.PodSucceeded), loop.Delete(ctx, c.Client, in.launcher))
	}
	if phase := in.ending(); phase != "" {
		in.setPhase(phase)
		return 0, nil
	}
	switch in.Status.Phase {
	case kubevirtv1.Scheduling:
		in.awaitHost()
		return 0, nil
	case kubevirtv1.Scheduled:
		return c.boot(ctx, in)
	case kubevirtv1.Running:
		err := c.syncVolumes(ctx, in)
		in.followLauncher()
		in.reportMigratable()
		return 0, err
	}
	return 0, c.launch(ctx, in)
}

// ending returns the final phase that the VMI has reached, or "". A guest that is asked to shut down does so cleanly.
func (in *instance) ending() kubevirtv1.VirtualMachineInstancePhase {
	pod := in.launcher
	crashed := pod == nil && !in.IsUnprocessed() || pod != nil && pod.Status.Phase == corev1.PodFailed
	asked := in.DeletionTimestamp != nil || pod != nil && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodSucceeded)
	switch {
	case crashed, asked && !in.IsRunning():
		return kubevirtv1.Failed
	case asked:
		return kubevirtv1.Succeeded
	}
	return ""
}

func (in *instance) setPhase(phase kubevirtv1.VirtualMachineInstancePhase) {
	if in.Status.Phase != phase {
		in.Status.Phase = phase
		in.Status.PhaseTransitionTimestamps = append(in.Status.PhaseTransitionTimestamps,
			kubevirtv1.VirtualMachineInstancePhaseTransitionTimestamp{Phase: phase, PhaseTransitionTimestamp: metav1.Now()})
	}
}

func (in *instance) reportReadiness() {
	reason, message := "", ""
	switch {
	case in.launcher == nil:
		reason, message = kubevirtv1.PodNotExistsReason, "virt-launcher pod has not yet been scheduled"
	case in.launcher.DeletionTimestamp != nil || hosts.Finished(in.launcher):
		reason, message = kubevirtv1.PodTerminatingReason, "virt-launcher pod is terminating"
	case !in.IsRunning():
		reason, message = kubevirtv1.GuestNotRunningReason, "Guest VM is not reported as running"
	}
	// The launcher of a silent host is marked not ready without a reason.
	ready := reason == "" && !slices.ContainsFunc(in.launcher.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse
	})
	virt.SetCondition(in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceReady, ready, reason, message)
}

// retireLaunchers ends the deleted launchers that hold no guest, and the attachment Pods of launchers that have ended.
func (c *Controller) retireLaunchers(ctx context.Context, in *instance) error {
	var errs []error
	for i := range in.pods {
		pod := &in.pods[i]
		if !virt.IsLauncher(pod) {
			if owner := in.pod(metav1.GetControllerOf(pod).Name); owner == nil || hosts.Finished(owner) {
				errs = append(errs, loop.Delete(ctx, c.Client, pod))
			}
		} else if pod != in.launcher && pod.DeletionTimestamp != nil && hosts.Running(pod) {
			errs = append(errs, hosts.Exit(ctx, c.Client, pod, corev1.PodSucceeded))
		}
	}
	return errors.Join(errs...)
}

// cleanUp ends a finished VMI's Pods, and lets a deleted VMI go once they are gone.
func (c *Controller) cleanUp(ctx context.Context, in *instance) error {
	c.boots.Forget(in.UID)
	if in.DeletionTimestamp != nil && len(in.pods) == 0 {
		return loop.Release(ctx, c.Client, in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceFinalizer)
	}
	var errs []error
	for i := range in.pods {
		pod := &in.pods[i]
		if virt.IsLauncher(pod) && hosts.Running(pod) {
			errs = append(errs, hosts.Exit(ctx, c.Client, pod, corev1.PodSucceeded))
		}
		if in.DeletionTimestamp != nil || !virt.IsLauncher(pod) {
			errs = append(errs, loop.Delete(ctx, c.Client, pod))
		}
	}
	return errors.Join(errs...)
}
