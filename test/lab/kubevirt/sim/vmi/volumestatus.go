package vmi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// maxSCSISerial is QEMU's limit. KubeVirt admits longer serials.
const maxSCSISerial = 36

func inGuest(phase kubevirtv1.VolumePhase) bool {
	return phase == kubevirtv1.HotplugVolumeMounted || phase == kubevirtv1.VolumeReady
}

// reportVolumes moves each volume on by one phase, so that a watcher sees them all.
func (c *Controller) reportVolumes(ctx context.Context, in *instance) error {
	var statuses []kubevirtv1.VolumeStatus
	var errs []error
	var refusal error
	// Only a Pod with every hot-plugged volume counts, so one volume that is not ready holds up the others.
	pod := in.pod(virt.Attachment(in.VirtualMachineInstance, in.launcher, virt.Hotplugged(&in.Spec)...).Name)
	for _, volume := range in.Spec.Volumes {
		status := cmp.Or(virt.FindVolumeStatus(in.VirtualMachineInstance, volume.Name), &kubevirtv1.VolumeStatus{Name: volume.Name})
		errs = append(errs, c.describeClaim(ctx, status, in.backings[volume.Name].Claim))
		if virt.Hotpluggable(volume) {
			// libvirt is given the disks in order, and none after one that it refuses.
			if err := in.attach(status, volume, pod, refusal != nil); err != nil {
				refusal = err
			}
		}
		statuses = append(statuses, *status)
	}
	for _, status := range in.Status.VolumeStatus {
		if virt.FindVolume(&in.Spec, status.Name) == nil && in.detach(&status) {
			statuses = append(statuses, status)
		}
	}
	slices.SortFunc(statuses, func(a, b kubevirtv1.VolumeStatus) int { return cmp.Compare(a.Name, b.Name) })
	in.Status.VolumeStatus = statuses
	in.nameTargets()
	return errors.Join(append(errs, refusal)...)
}

func (c *Controller) describeClaim(ctx context.Context, status *kubevirtv1.VolumeStatus, claim *corev1.PersistentVolumeClaim) error {
	if claim == nil {
		return nil
	}
	overhead, err := cdi.Overhead(ctx, c.Client, &claim.Spec)
	status.PersistentVolumeClaimInfo = &kubevirtv1.PersistentVolumeClaimInfo{
		ClaimName:          claim.Name,
		AccessModes:        claim.Spec.AccessModes,
		VolumeMode:         claim.Spec.VolumeMode,
		Capacity:           claim.Status.Capacity,
		Requests:           claim.Spec.Resources.Requests,
		FilesystemOverhead: new(kubevirtv1.Percent(overhead)),
	}
	return err
}

func (in *instance) attach(status *kubevirtv1.VolumeStatus, volume kubevirtv1.Volume, pod *corev1.Pod, heldUp bool) error {
	set := func(phase kubevirtv1.VolumePhase, reason, format string, args ...any) {
		status.Phase, status.Reason, status.Message = phase, reason, fmt.Sprintf(format, args...)
	}
	status.HotplugVolume = cmp.Or(status.HotplugVolume, &kubevirtv1.HotplugVolumeStatus{})
	serving := hosts.Running(pod) && pod.DeletionTimestamp == nil
	if pod != nil {
		status.HotplugVolume = &kubevirtv1.HotplugVolumeStatus{AttachPodName: pod.Name}
		if serving {
			status.HotplugVolume.AttachPodUID = pod.UID
		}
	}
	switch claim, disk := in.backings[volume.Name].Claim, virt.FindDisk(&in.Spec, volume.Name); {
	case status.Phase == kubevirtv1.VolumeReady:
	case status.Phase == kubevirtv1.HotplugVolumeMounted && (heldUp || virt.Migrating(in.VirtualMachineInstance)):
	case status.Phase == kubevirtv1.HotplugVolumeMounted:
		if virt.Bus(disk) == kubevirtv1.DiskBusVirtio && !in.hasFreePort() {
			return &syncError{reasonDomainFailed, fmt.Sprintf("attaching disk %s: internal error: No more available PCI slots", disk.Name)}
		}
		if virt.Bus(disk) == kubevirtv1.DiskBusSCSI && len(disk.Serial) > maxSCSISerial {
			return &syncError{reasonDomainFailed, fmt.Sprintf("attaching disk %s: The serial number can't be longer than %d characters", disk.Name, maxSCSISerial)}
		}
		set(kubevirtv1.VolumeReady, "VolumeReady", "Successfully attach hotplugged volume %s to VM", volume.Name)
	case serving && status.Phase == kubevirtv1.HotplugVolumeAttachedToNode:
		if in.Spec.Domain.Devices.DisableHotplug {
			return &syncError{reasonDomainFailed, "failed to mount hotplug volume " + volume.Name + ": hotplug is disabled"}
		}
		set(kubevirtv1.HotplugVolumeMounted, "VolumeMountedToPod", "Volume %s has been mounted in virt-launcher pod", volume.Name)
	case pod != nil:
		set(kubevirtv1.HotplugVolumeAttachedToNode, "SuccessfulCreate", "Created hotplug attachment pod %s, for volume %s", pod.Name, volume.Name)
	case claim == nil:
		set(kubevirtv1.VolumePending, virt.ReasonClaimNotFound, "PVC %s not found", virt.ClaimName(volume))
	case claim.Status.Phase == corev1.ClaimBound:
		set(kubevirtv1.VolumeBound, "PVCNotReady", "PVC is in phase Bound")
	default:
		set(kubevirtv1.VolumePending, "PVCNotReady", "PVC is in phase ClaimPending")
	}
	return nil
}

// detach moves on a volume that has left the spec, and reports whether its status stays: as long as a Pod holds it.
func (in *instance) detach(status *kubevirtv1.VolumeStatus) bool {
	if status.Phase == kubevirtv1.VolumeReady && virt.Migrating(in.VirtualMachineInstance) {
		return true // A guest's disks do not change while its memory is copied.
	}
	if inGuest(status.Phase) {
		status.Phase, status.Target = kubevirtv1.HotplugVolumeUnMounted, ""
		status.Reason, status.Message = "VolumeUnMountedFromPod", fmt.Sprintf("Volume %s has been unmounted from virt-launcher pod", status.Name)
	} else {
		status.Phase = kubevirtv1.HotplugVolumeDetaching
	}
	return slices.ContainsFunc(in.attachmentPods(), func(pod *corev1.Pod) bool { return virt.Mounts(pod, status.Name) })
}

// nameTargets gives libvirt's name to each disk that the domain has.
func (in *instance) nameTargets() {
	taken := func(target string) bool {
		return slices.ContainsFunc(in.Status.VolumeStatus, func(s kubevirtv1.VolumeStatus) bool { return s.Target == target })
	}
	for _, disk := range in.Spec.Domain.Devices.Disks {
		status := virt.FindVolumeStatus(in.VirtualMachineInstance, disk.Name)
		if status == nil || status.HotplugVolume != nil && status.Phase != kubevirtv1.VolumeReady {
			continue
		}
		prefix := "sd"
		if virt.Bus(&disk) == kubevirtv1.DiskBusVirtio {
			prefix = "vd"
		}
		for n := 0; status.Target == ""; n++ {
			if !taken(prefix + virt.DiskLetters(n)) {
				status.Target = prefix + virt.DiskLetters(n)
			}
		}
	}
}
