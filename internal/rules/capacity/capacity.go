// Package capacity tells what the Node in a VM will offer, before there is one.
package capacity

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/hardware"
	"github.com/capi-berth/berth/internal/rules/rootdisk"
)

// Of returns the guest's CPUs, memory, ephemeral storage and GPUs. The instancetype may be nil. What nothing sets is absent.
func Of(vm *kubevirtv1.VirtualMachineSpec, instancetype *instancetypev1.VirtualMachineInstancetypeSpec) corev1.ResourceList {
	domain := &vm.Template.Spec.Domain
	cpus, memory, gpus := cpusOf(domain), hardware.GuestMemory(domain), domain.Devices.GPUs
	if instancetype != nil {
		cpus, memory, gpus = int64(instancetype.CPU.Guest), instancetype.Memory.Guest, slices.Concat(gpus, instancetype.GPUs)
	}

	capacity := corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(cpus, resource.DecimalSI)}
	if !memory.IsZero() {
		capacity[corev1.ResourceMemory] = memory
	}
	if size := rootDiskSize(vm); !size.IsZero() {
		capacity[corev1.ResourceEphemeralStorage] = size
	}
	for _, gpu := range gpus {
		if name := gpuResource(gpu.DeviceName); name != "" {
			capacity[name] = *resource.NewQuantity(capacity.Name(name, resource.DecimalSI).Value()+1, resource.DecimalSI)
		}
	}
	return capacity
}

// cpusOf follows KubeVirt: the topology, else the limit, else the request rounded up, else one.
func cpusOf(domain *kubevirtv1.DomainSpec) int64 {
	if cpu := domain.CPU; cpu != nil && cpu.Cores+cpu.Sockets+cpu.Threads > 0 {
		return int64(max(cpu.Cores, 1)) * int64(max(cpu.Sockets, 1)) * int64(max(cpu.Threads, 1))
	}
	return cmp.Or(domain.Resources.Limits.Cpu().Value(), domain.Resources.Requests.Cpu().Value(), 1)
}

// rootDiskSize is zero unless the root disk is made from a DataVolume template that gives its size.
func rootDiskSize(vm *kubevirtv1.VirtualMachineSpec) resource.Quantity {
	var name string
	switch root := rootdisk.Of(&vm.Template.Spec); {
	case root.DataVolume != nil:
		name = root.DataVolume.Name
	case root.PersistentVolumeClaim != nil:
		name = root.PersistentVolumeClaim.ClaimName
	}
	for _, template := range vm.DataVolumeTemplates {
		switch {
		case template.Name != name:
		case template.Spec.Storage != nil:
			return *template.Spec.Storage.Resources.Requests.Storage()
		case template.Spec.PVC != nil:
			return *template.Spec.PVC.Resources.Requests.Storage()
		}
	}
	return resource.Quantity{}
}

// gpuResource turns the host's name for a device, such as nvidia.com/GA102GL_A10, into the one that the vendor's device
// plugin advertises in the guest.
func gpuResource(device string) corev1.ResourceName {
	switch vendor, _, qualified := strings.Cut(device, "/"); {
	case !qualified:
		return ""
	case vendor == "intel.com":
		return "gpu.intel.com/i915"
	default:
		return corev1.ResourceName(vendor + "/gpu")
	}
}

// NodeInfo returns the guest's platform. A VM that names no architecture has that of the hosts, which may be unknown.
func NodeInfo(vm *kubevirtv1.VirtualMachineSpec, hostArchitecture string) infrav1.NodeInfo {
	spec := &vm.Template.Spec
	info := infrav1.NodeInfo{OperatingSystem: string(corev1.Linux)}
	architecture := cmp.Or(spec.Architecture, spec.NodeSelector[corev1.LabelArchStable], hostArchitecture)
	if slices.Contains([]string{"amd64", "arm64", "s390x", "ppc64le"}, architecture) {
		info.Architecture = architecture
	}
	// KubeVirt's common preferences for Windows are named windows.<version>.
	if vm.Preference != nil && strings.HasPrefix(vm.Preference.Name, "windows") ||
		slices.ContainsFunc(spec.Volumes, func(v kubevirtv1.Volume) bool { return v.Sysprep != nil }) {
		info.OperatingSystem = string(corev1.Windows)
	}
	return info
}
