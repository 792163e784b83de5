package virt

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// ClaimName returns the claim behind a volume, or "".
func ClaimName(volume kubevirtv1.Volume) string {
	switch {
	case volume.DataVolume != nil:
		return volume.DataVolume.Name
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	}
	return ""
}

// ClaimNames returns the claims behind the spec's volumes.
func ClaimNames(spec *kubevirtv1.VirtualMachineInstanceSpec) []string {
	var names []string
	for _, volume := range spec.Volumes {
		if name := ClaimName(volume); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// Hotpluggable reports whether a volume reaches the VM through the attachment Pod.
func Hotpluggable(volume kubevirtv1.Volume) bool {
	return volume.DataVolume != nil && volume.DataVolume.Hotpluggable ||
		volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.Hotpluggable
}

// Hotplugged returns the spec's hotpluggable volumes.
func Hotplugged(spec *kubevirtv1.VirtualMachineInstanceSpec) []kubevirtv1.Volume {
	return slices.DeleteFunc(slices.Clone(spec.Volumes), func(v kubevirtv1.Volume) bool { return !Hotpluggable(v) })
}

// FindVolume returns the spec's volume of that name, or nil.
func FindVolume(spec *kubevirtv1.VirtualMachineInstanceSpec, name string) *kubevirtv1.Volume {
	return first(spec.Volumes, func(v kubevirtv1.Volume) bool { return v.Name == name })
}

// FindDisk returns the spec's disk of that name, or nil.
func FindDisk(spec *kubevirtv1.VirtualMachineInstanceSpec, name string) *kubevirtv1.Disk {
	return first(spec.Domain.Devices.Disks, func(d kubevirtv1.Disk) bool { return d.Name == name })
}

// FindVolumeStatus returns the status of the VMI's volume of that name, or nil.
func FindVolumeStatus(vmi *kubevirtv1.VirtualMachineInstance, name string) *kubevirtv1.VolumeStatus {
	return first(vmi.Status.VolumeStatus, func(s kubevirtv1.VolumeStatus) bool { return s.Name == name })
}

func first[T any](items []T, match func(T) bool) *T {
	if i := slices.IndexFunc(items, match); i >= 0 {
		return &items[i]
	}
	return nil
}

// Bus returns the bus of a disk or LUN.
func Bus(disk *kubevirtv1.Disk) kubevirtv1.DiskBus {
	switch {
	case disk != nil && disk.Disk != nil:
		return disk.Disk.Bus
	case disk != nil && disk.LUN != nil:
		return disk.LUN.Bus
	}
	return ""
}

// DiskLetters counts as libvirt and the kernel name disks: a to z, then aa.
func DiskLetters(n int) string {
	if n < 0 {
		return ""
	}
	return DiskLetters(n/26-1) + string(rune('a'+n%26))
}

// RequestedVolume returns the volume that a request adds.
func RequestedVolume(add *kubevirtv1.AddVolumeOptions) kubevirtv1.Volume {
	volume := kubevirtv1.Volume{Name: add.Name}
	if source := add.VolumeSource.DeepCopy(); source != nil && source.PersistentVolumeClaim != nil {
		volume.PersistentVolumeClaim = source.PersistentVolumeClaim
		volume.PersistentVolumeClaim.Hotpluggable = true
	} else if source != nil && source.DataVolume != nil {
		volume.DataVolume = source.DataVolume
		volume.DataVolume.Hotpluggable = true
	}
	return volume
}

// ApplyRequest adds a volume and its disk to the spec, or removes them. It may be repeated.
func ApplyRequest(spec *kubevirtv1.VirtualMachineInstanceSpec, request kubevirtv1.VirtualMachineVolumeRequest) {
	if add := request.AddVolumeOptions; add != nil {
		Plug(spec, RequestedVolume(add), add.Disk)
	} else if request.RemoveVolumeOptions != nil {
		Unplug(spec, request.RemoveVolumeOptions.Name)
	}
}

// Plug adds a volume, with its disk if it has one, unless the name is taken.
func Plug(spec *kubevirtv1.VirtualMachineInstanceSpec, volume kubevirtv1.Volume, disk *kubevirtv1.Disk) {
	if FindVolume(spec, volume.Name) != nil {
		return
	}
	spec.Volumes = append(spec.Volumes, volume)
	if disk = disk.DeepCopy(); disk != nil {
		disk.Name = volume.Name
		spec.Domain.Devices.Disks = append(spec.Domain.Devices.Disks, *disk)
	}
}

// Unplug removes a volume and its disk.
func Unplug(spec *kubevirtv1.VirtualMachineInstanceSpec, name string) {
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v kubevirtv1.Volume) bool { return v.Name == name })
	spec.Domain.Devices.Disks = slices.DeleteFunc(spec.Domain.Devices.Disks, func(d kubevirtv1.Disk) bool { return d.Name == name })
}

// Backing is the claim behind a volume and the DataVolume that fills it. Either may be nil.
type Backing struct {
	Claim      *corev1.PersistentVolumeClaim
	DataVolume *cdiv1.DataVolume
}

// Backings returns what is behind each of the spec's claim volumes, by volume name.
func Backings(ctx context.Context, c client.Reader, namespace string, spec *kubevirtv1.VirtualMachineInstanceSpec) (map[string]Backing, error) {
	backings := map[string]Backing{}
	for _, volume := range spec.Volumes {
		name := ClaimName(volume)
		if name == "" {
			continue
		}
		claim, err := loop.Find[corev1.PersistentVolumeClaim](ctx, c, namespace, name)
		if err != nil {
			return nil, err
		}
		dv, err := loop.Find[cdiv1.DataVolume](ctx, c, namespace, name)
		if err != nil {
			return nil, err
		}
		backings[volume.Name] = Backing{claim, dv}
	}
	return backings, nil
}

// Usable reports whether a Pod that runs or serves the VM may mount the claim.
func (b Backing) Usable() bool {
	return b.Claim != nil && (b.DataVolume == nil || b.DataVolume.Status.Phase == cdiv1.Succeeded || b.DataVolume.Status.Phase == cdiv1.PendingPopulation)
}

// NeedsConsumer reports whether CDI waits for some other Pod to have the claim bound.
func (b Backing) NeedsConsumer() bool {
	return b.Claim != nil && b.DataVolume != nil && b.DataVolume.Status.Phase == cdiv1.WaitForFirstConsumer
}
