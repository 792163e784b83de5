// Package hardware tells, from a VMI, what virtual hardware KubeVirt gives its guest.
package hardware

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// GuestMemory follows KubeVirt: the guest's memory, else the request, which defaults to the limit.
func GuestMemory(domain *kubevirtv1.DomainSpec) resource.Quantity {
	if domain.Memory != nil && domain.Memory.Guest != nil {
		return *domain.Memory.Guest
	}
	if request := domain.Resources.Requests.Memory(); !request.IsZero() {
		return *request
	}
	return *domain.Resources.Limits.Memory()
}

// Memory returns the guest's memory in bytes.
func Memory(vmi *kubevirtv1.VirtualMachineInstance) int64 {
	memory := GuestMemory(&vmi.Spec.Domain)
	return memory.Value()
}

// HasPCIe is true of a machine type whose devices sit on PCI Express ports.
func HasPCIe(machineType string) bool {
	return strings.Contains(machineType, "q35") || strings.HasPrefix(machineType, "virt")
}

// VirtioPorts returns how many hot-plugged virtio disks the guest is sure to take, however many it booted with. Each needs a
// PCIe port, and those are laid out at boot. A machine type without PCIe has no such limit.
func VirtioPorts(vmi *kubevirtv1.VirtualMachineInstance) (ports int, limited bool) {
	if machine := vmi.Spec.Domain.Machine; machine != nil && !HasPCIe(machine.Type) {
		return 0, false
	}
	if vmi.Annotations[kubevirtv1.PlacePCIDevicesOnRootComplex] == "true" {
		return 0, true
	}
	memory := Memory(vmi)
	if status := vmi.Status.Memory; status != nil && status.GuestAtBoot != nil {
		memory = status.GuestAtBoot.Value()
	}
	// The figures are KubeVirt's. libvirt adds one spare.
	total, leastFree := 8, 3
	if memory > 2<<30 {
		total, leastFree = 16, 6
	}
	return max(total-pciDevices(&vmi.Spec), leastFree) + 1, true
}

// pciDevices counts as KubeVirt does, but leaves out hot-plugged disks.
func pciDevices(spec *kubevirtv1.VirtualMachineInstanceSpec) int {
	const always = 3 // The USB and SCSI controllers and the balloon, which count even where they are turned off.
	devices := &spec.Domain.Devices
	count := always + len(devices.Interfaces) + len(devices.GPUs) + len(devices.HostDevices)
	for _, present := range []bool{ptr.Deref(devices.AutoattachSerialConsole, true), devices.Rng != nil, devices.Watchdog != nil} {
		if present {
			count++
		}
	}
	for _, input := range devices.Inputs {
		if input.Bus == kubevirtv1.InputBusVirtio {
			count++
		}
	}
	for _, disk := range devices.Disks {
		if IsVirtio(disk) && !slices.ContainsFunc(spec.Volumes, func(v kubevirtv1.Volume) bool { return v.Name == disk.Name && Hotpluggable(v) }) {
			count++
		}
	}
	return count
}

// IsVirtio is true of a disk that takes a port.
func IsVirtio(disk kubevirtv1.Disk) bool {
	return disk.Disk != nil && disk.Disk.Bus == kubevirtv1.DiskBusVirtio
}

// Hotpluggable is true of a volume that can come and go while the guest runs.
func Hotpluggable(volume kubevirtv1.Volume) bool {
	return volume.DataVolume != nil && volume.DataVolume.Hotpluggable ||
		volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.Hotpluggable
}
