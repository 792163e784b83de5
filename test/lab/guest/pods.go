package guest

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// syncPod starts a Pod once its volumes are attached, and ends it when it is deleted. It returns the volumes in use.
func (k *kubelet) syncPod(ctx context.Context, node *corev1.Node, pod *corev1.Pod) ([]corev1.UniqueVolumeName, error) {
	c := k.tenant.Client
	if pod.DeletionTimestamp != nil {
		err := c.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID})
		return nil, client.IgnoreNotFound(err)
	}
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil, nil
	}
	if isNodePlugin(pod) && k.registered.VM == "" {
		return nil, nil
	}
	volumes, err := csiVolumes(ctx, c, pod)
	if err != nil {
		return nil, err
	}
	names := slices.Collect(maps.Keys(volumes))
	for name, volume := range volumes {
		if !slices.ContainsFunc(node.Status.VolumesAttached, func(v corev1.AttachedVolume) bool { return v.Name == name }) {
			return names, nil
		}
		if err := volume.finishGrowth(ctx, c); err != nil {
			return names, err
		}
	}
	return names, startPod(ctx, c, pod)
}

type csiVolume struct {
	claim *corev1.PersistentVolumeClaim
	pv    *corev1.PersistentVolume
}

// finishGrowth reports the node's half of an expansion as done, once the resizer has done the controller's.
func (v csiVolume) finishGrowth(ctx context.Context, c client.Client) error {
	status := &v.claim.Status
	if status.AllocatedResourceStatuses[corev1.ResourceStorage] != corev1.PersistentVolumeClaimNodeResizePending {
		return nil
	}
	status.Capacity, status.AllocatedResourceStatuses, status.Conditions = v.pv.Spec.Capacity, nil, nil
	return c.Status().Update(ctx, v.claim)
}

// csiVolumes names a Pod's CSI volumes as the attach-detach controller does.
func csiVolumes(ctx context.Context, c client.Reader, pod *corev1.Pod) (map[corev1.UniqueVolumeName]csiVolume, error) {
	volumes := map[corev1.UniqueVolumeName]csiVolume{}
	for _, volume := range pod.Spec.Volumes {
		key := client.ObjectKey{Namespace: pod.Namespace}
		switch {
		case volume.PersistentVolumeClaim != nil:
			key.Name = volume.PersistentVolumeClaim.ClaimName
		case volume.Ephemeral != nil:
			key.Name = pod.Name + "-" + volume.Name
		default:
			continue
		}
		claim, pv := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
		if err := c.Get(ctx, key, claim); err != nil {
			return nil, err
		}
		if err := c.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, pv); err != nil {
			return nil, err
		}
		if csi := pv.Spec.CSI; csi != nil {
			volumes[corev1.UniqueVolumeName("kubernetes.io/csi/"+csi.Driver+"^"+csi.VolumeHandle)] = csiVolume{claim, pv}
		}
	}
	return volumes, nil
}

// startPod reports a Pod as running and ready. No container runs.
func startPod(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	}) {
		return nil
	}
	now := metav1.Now()
	pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, &now
	// A Pod is no endpoint without an address. Nothing dials it, so two may share one.
	pod.Status.PodIP = netip.AddrFrom4([4]byte{198, 19, pod.UID[0], pod.UID[1]}).String()
	pod.Status.PodIPs = []corev1.PodIP{{IP: pod.Status.PodIP}}
	pod.Status.Conditions, pod.Status.ContainerStatuses = nil, nil
	for _, kind := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, container := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, Started: new(true),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return c.Status().Update(ctx, pod)
}
