package netconfig

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	"github.com/capi-berth/berth/internal/rules/hardware"
)

// Hardware is what decides the names of a guest's interfaces.
type Hardware struct {
	Template   *kubevirtv1.VirtualMachineInstanceTemplateSpec
	Preference instancetypev1.VirtualMachinePreferenceSpec
	// Architecture may be empty.
	Architecture string
}

// Names returns what Linux may call the emulated interface that is at an index among the emulated ones: systemd's names
// for it, and the kernel's for an image that turns those off. It returns none where they cannot be told.
func (h Hardware) Names(index int, nic kubevirtv1.Interface) []string {
	if !h.onRootPorts() {
		return nil
	}
	// libvirt gives each device a bus of its own: first the filesystems, and then the interfaces.
	names := []string{fmt.Sprintf("enp%ds0", len(h.Template.Spec.Domain.Devices.Filesystems)+index+1), fmt.Sprint("eth", index)}
	if nic.ACPIIndex > 0 {
		names = append(names, fmt.Sprint("eno", nic.ACPIIndex))
	}
	return names
}

// onRootPorts reports whether libvirt chooses all addresses, and every emulated interface is a PCI Express device.
func (h Hardware) onRootPorts() bool {
	domain, preferred := &h.Template.Spec.Domain, ptr.Deref(h.Preference.Devices, instancetypev1.DevicePreferences{})
	machine := cmp.Or(
		ptr.Deref(domain.Machine, kubevirtv1.Machine{}).Type,
		ptr.Deref(h.Preference.Machine, instancetypev1.MachinePreferences{}).PreferredMachineType, "q35")
	const onRootComplex = kubevirtv1.PlacePCIDevicesOnRootComplex
	if !slices.Contains([]string{"", "amd64", "arm64"}, h.Architecture) ||
		!hardware.HasPCIe(machine) ||
		cmp.Or(h.Template.ObjectMeta.Annotations[onRootComplex], h.Preference.Annotations[onRootComplex]) == "true" ||
		*cmp.Or(domain.Devices.UseVirtioTransitional, preferred.PreferredUseVirtioTransitional, new(false)) {
		return false
	}
	express := func(model string) bool {
		return slices.Contains([]string{"", kubevirtv1.VirtIO, "e1000e", "igb"}, cmp.Or(model, preferred.PreferredInterfaceModel))
	}
	if len(domain.Devices.Interfaces) == 0 && !express("") {
		return false
	}
	return !slices.ContainsFunc(domain.Devices.Interfaces, func(nic kubevirtv1.Interface) bool { return nic.PciAddress != "" || !express(nic.Model) }) &&
		!slices.ContainsFunc(domain.Devices.Disks, func(disk kubevirtv1.Disk) bool { return disk.Disk != nil && disk.Disk.PciAddress != "" })
}
