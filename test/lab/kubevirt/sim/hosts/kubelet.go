package hosts

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// Kubelet reports the Pods bound to hosts as running, and finishes those that are deleted. It runs no container.
type Kubelet struct {
	Client client.Client
	// Lingers says which running Pods outlive their deletion, until Exit or the end of their grace period.
	Lingers func(*corev1.Pod) bool
	// Skips says which Pods somebody else starts. It may be nil.
	Skips func(*corev1.Pod) bool

	addresses atomic.Uint32
}

// Setup adds the kubelet to the manager.
func (k *Kubelet) Setup(mgr manager.Manager) error {
	if err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		keepAlive(ctx, k.Client)
		return nil
	})); err != nil {
		return err
	}
	return loop.New(mgr, "kubelet", &corev1.Pod{}).
		Watches(&corev1.Node{}, loop.All(k.Client, &corev1.PodList{}), builder.WithPredicates(GoesOrComes)).
		Complete(loop.Timed(k.Client, k.reconcile))
}

func (k *Kubelet) reconcile(ctx context.Context, pod *corev1.Pod) (time.Duration, error) {
	host, err := loop.Find[corev1.Node](ctx, k.Client, "", pod.Spec.NodeName)
	if host == nil || host.Labels[Label] == "" || down(host) {
		return 0, err
	}
	switch {
	case pod.DeletionTimestamp != nil:
		if left := time.Until(pod.DeletionTimestamp.Time); left > 0 && Running(pod) && k.Lingers(pod) {
			return left, nil
		}
		// A Job's Pod keeps its finalizer until it is in a final phase.
		if len(pod.Finalizers) > 0 {
			if err := Exit(ctx, k.Client, pod, corev1.PodSucceeded); err != nil {
				return 0, err
			}
		}
		return 0, loop.Delete(ctx, k.Client, pod, client.GracePeriodSeconds(0))
	case pod.Status.Phase == corev1.PodPending && (k.Skips == nil || !k.Skips(pod)):
		if err := k.mount(ctx, pod); err != nil {
			return 0, err
		}
		return 0, k.run(ctx, pod)
	}
	return 0, nil
}

// mount fails while one of the Pod's volumes could not be mounted.
func (k *Kubelet) mount(ctx context.Context, pod *corev1.Pod) error {
	for _, volume := range pod.Spec.Volumes {
		var err error
		if secret := volume.Secret; secret != nil && (secret.Optional == nil || !*secret.Optional) {
			err = k.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: secret.SecretName}, &corev1.Secret{})
		} else if volume.PersistentVolumeClaim != nil {
			err = k.attach(ctx, pod, volume.PersistentVolumeClaim.ClaimName)
		}
		if err != nil {
			return fmt.Errorf("mounting volume %s: %w", volume.Name, err)
		}
	}
	return nil
}

// attach keeps a single-node claim on one host at a time.
func (k *Kubelet) attach(ctx context.Context, pod *corev1.Pod, name string) error {
	var claim corev1.PersistentVolumeClaim
	if err := k.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: name}, &claim); err != nil {
		return err
	}
	if modes := claim.Spec.AccessModes; slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany) {
		return nil
	}
	var pods corev1.PodList
	if err := k.Client.List(ctx, &pods, client.InNamespace(pod.Namespace)); err != nil {
		return err
	}
	for _, other := range pods.Items {
		if UsesClaim(&other, name) && Running(&other) && other.Spec.NodeName != pod.Spec.NodeName {
			return fmt.Errorf("claim %s is attached to %s", name, other.Spec.NodeName)
		}
	}
	return nil
}

func (k *Kubelet) run(ctx context.Context, pod *corev1.Pod) error {
	before := pod.DeepCopy()
	// The ranges are reserved for benchmarks and documentation, and are routed nowhere.
	n := k.addresses.Add(1)
	pod.Status.PodIP = fmt.Sprintf("198.18.%d.%d", n/250%250, n%250+2)
	pod.Status.PodIPs = []corev1.PodIP{{IP: pod.Status.PodIP}, {IP: fmt.Sprintf("2001:db8::%x", n)}}
	pod.Status.StartTime = new(metav1.Now())
	report(pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}})
	return loop.SaveStatus(ctx, k.Client, before, pod)
}

// Exit ends a Pod's containers, leaving it Succeeded or Failed. A host that is down reports nothing.
func Exit(ctx context.Context, c client.Client, pod *corev1.Pod, phase corev1.PodPhase) error {
	if down, err := IsDown(ctx, c, pod.Spec.NodeName); Finished(pod) || down || err != nil {
		return err
	}
	before := pod.DeepCopy()
	terminate(pod, phase)
	return client.IgnoreNotFound(loop.SaveStatus(ctx, c, before, pod))
}

func terminate(pod *corev1.Pod, phase corev1.PodPhase) {
	end := &corev1.ContainerStateTerminated{Reason: "Completed", FinishedAt: metav1.Now()}
	if phase == corev1.PodFailed {
		end.Reason, end.ExitCode = "Error", 1
	}
	report(pod, phase, corev1.ContainerState{Terminated: end})
}

func report(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	pod.Status.Phase = phase
	pod.Status.ContainerStatuses = nil
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: Running(pod), State: state,
		})
	}
	ready := corev1.ConditionFalse
	if Running(pod) {
		ready = corev1.ConditionTrue
	}
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		pod.Status.Conditions = slices.Concat(others, []corev1.PodCondition{{Type: kind, Status: ready, LastTransitionTime: metav1.Now()}})
	}
}

// Running reports whether the Pod exists and runs.
func Running(pod *corev1.Pod) bool { return pod != nil && pod.Status.Phase == corev1.PodRunning }

// Finished reports whether the Pod is in a final phase.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// UsesClaim reports whether the claim is among the Pod's volumes.
func UsesClaim(pod *corev1.Pod, claim string) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim
	})
}

// Unschedulable returns the scheduler's refusal of the Pod, or nil.
func Unschedulable(pod *corev1.Pod) *corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse && c.Reason == corev1.PodReasonUnschedulable {
			return &c
		}
	}
	return nil
}
