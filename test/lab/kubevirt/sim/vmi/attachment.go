package vmi

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (c *Controller) syncVolumes(ctx context.Context, in *instance) error {
	// The Pods go by the status as it was stored, so that none is deleted for a step that is then not recorded.
	return errors.Join(c.syncAttachmentPods(ctx, in), c.reportVolumes(ctx, in))
}

// attachmentPods returns those of the active launcher, triggers aside.
func (in *instance) attachmentPods() []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range in.pods {
		if pod := &in.pods[i]; metav1.IsControlledBy(pod, in.launcher) && pod.Annotations[kubevirtv1.EphemeralProvisioningObject] == "" {
			pods = append(pods, pod)
		}
	}
	return pods
}

// syncAttachmentPods keeps one Pod with every usable hot-plugged volume, and replaces it when the set changes.
func (c *Controller) syncAttachmentPods(ctx context.Context, in *instance) error {
	var usable []kubevirtv1.Volume
	for _, volume := range virt.Hotplugged(&in.Spec) {
		switch backing := in.backings[volume.Name]; {
		case backing.Claim == nil:
			return &syncError{"PVCNotReady", fmt.Sprintf("Error determining volume status didn't find PVC %s", virt.ClaimName(volume))}
		case backing.Usable():
			usable = append(usable, volume)
		}
	}
	if err := c.syncTriggers(ctx, in); err != nil {
		return err
	}
	wanted := virt.Attachment(in.VirtualMachineInstance, in.launcher, usable...)
	current := in.pod(wanted.Name)
	old := slices.DeleteFunc(in.attachmentPods(), func(pod *corev1.Pod) bool { return pod == current })
	pending := slices.ContainsFunc(old, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending })
	if current == nil && len(usable) > 0 && !pending {
		if err := c.createPod(ctx, wanted); err != nil {
			return err
		}
	}
	for _, pod := range old {
		bridgesTheGap := hosts.Running(pod) && len(usable) > 0 && !hosts.Running(current)
		if !bridgesTheGap && !in.stillUses(pod) {
			if err := loop.Delete(ctx, c.Client, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// stillUses reports whether the guest holds a volume of the Pod that has left the spec.
func (in *instance) stillUses(pod *corev1.Pod) bool {
	return slices.ContainsFunc(in.Status.VolumeStatus, func(s kubevirtv1.VolumeStatus) bool {
		return virt.Mounts(pod, s.Name) && virt.FindVolume(&in.Spec, s.Name) == nil && inGuest(s.Phase)
	})
}

// syncTriggers keeps a Pod on the VM's host for each hot-plugged volume that waits for a consumer, so that it binds there.
func (c *Controller) syncTriggers(ctx context.Context, in *instance) error {
	wanted := map[string]bool{}
	for _, volume := range virt.Hotplugged(&in.Spec) {
		if !in.backings[volume.Name].NeedsConsumer() {
			continue
		}
		trigger := virt.Attachment(in.VirtualMachineInstance, in.launcher, volume)
		trigger.Name += "-trigger"
		trigger.Annotations[kubevirtv1.EphemeralProvisioningObject] = "true"
		wanted[trigger.Name] = true
		if in.pod(trigger.Name) == nil {
			if err := c.createPod(ctx, trigger); err != nil {
				return err
			}
		}
	}
	for _, pod := range in.pods {
		if pod.Annotations[kubevirtv1.EphemeralProvisioningObject] != "" && !wanted[pod.Name] {
			if err := loop.Delete(ctx, c.Client, &pod); err != nil {
				return err
			}
		}
	}
	return nil
}
