package vmi

import (
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// virtioPorts holds, on a VMI, how many virtio disks its guest has PCIe ports for. KubeVirt has that in libvirt's domain.
const virtioPorts = "lab.berth.cluster.x-k8s.io/virtio-ports"

// layOutPorts gives a booting guest a port for each device, those that KubeVirt keeps free, and libvirt's own spare.
func (in *instance) layOutPorts() {
	devices := &in.Spec.Domain.Devices
	disks := 0
	for i := range devices.Disks {
		if virt.Bus(&devices.Disks[i]) == kubevirtv1.DiskBusVirtio {
			disks++
		}
	}
	// KubeVirt also counts the USB controller and the balloon where it turns them off.
	used := disks + len(devices.Interfaces) + len(devices.GPUs) + len(devices.HostDevices) + 2
	for _, present := range []bool{!devices.DisableHotplug, ptr.Deref(devices.AutoattachSerialConsole, true), devices.Rng != nil, devices.Watchdog != nil} {
		if present {
			used++
		}
	}
	free := max(8-used, 3) + 1
	if memory := virt.GuestMemory(&in.Spec.Domain); memory.Value() > 2<<30 {
		free = max(16-used, 6) + 1
	}
	if in.Annotations[kubevirtv1.PlacePCIDevicesOnRootComplex] == "true" {
		free = 0
	}
	metav1.SetMetaDataAnnotation(&in.ObjectMeta, virtioPorts, strconv.Itoa(disks+free))
}

// hasFreePort reports whether the guest can take another virtio disk. One that has yet to boot takes any number.
func (in *instance) hasFreePort() bool {
	ports, err := strconv.Atoi(in.Annotations[virtioPorts])
	if err != nil {
		return true
	}
	taken := slices.DeleteFunc(slices.Clone(in.Status.VolumeStatus), func(s kubevirtv1.VolumeStatus) bool {
		justPlugged := s.Phase == kubevirtv1.VolumeReady && virt.Bus(virt.FindDisk(&in.Spec, s.Name)) == kubevirtv1.DiskBusVirtio
		return !justPlugged && !strings.HasPrefix(s.Target, "vd")
	})
	return len(taken) < ports
}
