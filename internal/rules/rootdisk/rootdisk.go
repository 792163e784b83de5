// Package rootdisk tells which of a VM's volumes its guest runs from.
package rootdisk

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Of returns the volume of the disk that comes first in the boot order, or the zero volume. CD-ROMs and volumes that
// only carry configuration do not count.
func Of(spec *kubevirtv1.VirtualMachineInstanceSpec) kubevirtv1.Volume {
	disks := Disks(spec)
	slices.SortStableFunc(disks, func(a, b kubevirtv1.Disk) int {
		return cmp.Compare(ptr.Deref(a.BootOrder, math.MaxUint), ptr.Deref(b.BootOrder, math.MaxUint))
	})
	for _, disk := range disks {
		for _, volume := range spec.Volumes {
			if volume.Name == disk.Name && disk.CDRom == nil && (Persistent(volume) || volume.ContainerDisk != nil || volume.Ephemeral != nil) {
				return volume
			}
		}
	}
	return kubevirtv1.Volume{}
}

// Persistent reports whether what a guest writes to the volume outlasts a restart.
func Persistent(volume kubevirtv1.Volume) bool {
	return volume.DataVolume != nil || volume.PersistentVolumeClaim != nil || volume.HostDisk != nil
}

// Disks returns the disks that a VMI of this spec gets: those that it lists, and then one for each volume that has no device.
func Disks(spec *kubevirtv1.VirtualMachineInstanceSpec) []kubevirtv1.Disk {
	devices := &spec.Domain.Devices
	disks := slices.Clone(devices.Disks)
	for _, volume := range spec.Volumes {
		if !slices.ContainsFunc(disks, func(d kubevirtv1.Disk) bool { return d.Name == volume.Name }) &&
			!slices.ContainsFunc(devices.Filesystems, func(f kubevirtv1.Filesystem) bool { return f.Name == volume.Name }) {
			disks = append(disks, kubevirtv1.Disk{Name: volume.Name})
		}
	}
	return disks
}
