package virt

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"kubevirt.io/api/instancetype"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Instancetype returns the spec of the VM's instancetype, or nil if it names none.
func Instancetype(ctx context.Context, c client.Reader, vm *kubevirtv1.VirtualMachine) (*instancetypev1.VirtualMachineInstancetypeSpec, error) {
	matcher := vm.Spec.Instancetype
	if matcher == nil || matcher.Name == "" {
		return nil, nil
	}
	switch strings.ToLower(matcher.Kind) {
	case instancetype.SingularResourceName, instancetype.PluralResourceName:
		var found instancetypev1.VirtualMachineInstancetype
		return &found.Spec, c.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: matcher.Name}, &found)
	case "", instancetype.ClusterSingularResourceName, instancetype.ClusterPluralResourceName:
		var found instancetypev1.VirtualMachineClusterInstancetype
		return &found.Spec, c.Get(ctx, client.ObjectKey{Name: matcher.Name}, &found)
	}
	return nil, fmt.Errorf("got unexpected kind in InstancetypeMatcher: %s", matcher.Kind)
}

// Preference returns the spec of the VM's preference, or nil if it names none.
func Preference(ctx context.Context, c client.Reader, vm *kubevirtv1.VirtualMachine) (*instancetypev1.VirtualMachinePreferenceSpec, error) {
	matcher := vm.Spec.Preference
	if matcher == nil || matcher.Name == "" {
		return nil, nil
	}
	switch strings.ToLower(matcher.Kind) {
	case instancetype.SingularPreferenceResourceName, instancetype.PluralPreferenceResourceName:
		var found instancetypev1.VirtualMachinePreference
		return &found.Spec, c.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: matcher.Name}, &found)
	case "", instancetype.ClusterSingularPreferenceResourceName, instancetype.ClusterPluralPreferenceResourceName:
		var found instancetypev1.VirtualMachineClusterPreference
		return &found.Spec, c.Get(ctx, client.ObjectKey{Name: matcher.Name}, &found)
	}
	return nil, fmt.Errorf("got unexpected kind in PreferenceMatcher: %s", matcher.Kind)
}

// ApplyInstancetype sizes the spec. What an instancetype sets, the VM may not.
func ApplyInstancetype(spec *kubevirtv1.VirtualMachineInstanceSpec, size *instancetypev1.VirtualMachineInstancetypeSpec) error {
	if size == nil {
		return nil
	}
	domain := &spec.Domain
	cpu := cmp.Or(domain.CPU, &kubevirtv1.CPU{})
	_, cpuRequested := domain.Resources.Requests[corev1.ResourceCPU]
	_, memoryRequested := domain.Resources.Requests[corev1.ResourceMemory]
	for _, field := range []struct {
		path string
		set  bool
	}{
		{"nodeSelector", size.NodeSelector != nil && spec.NodeSelector != nil},
		{"domain.resources.requests.cpu", cpuRequested},
		{"domain.cpu.sockets", cpu.Sockets != 0},
		{"domain.cpu.cores", cpu.Cores != 0},
		{"domain.cpu.threads", cpu.Threads != 0},
		{"domain.memory", domain.Memory != nil},
		{"domain.resources.requests.memory", memoryRequested},
		{"domain.devices.gpus", len(size.GPUs) > 0 && len(domain.Devices.GPUs) > 0},
		{"domain.devices.hostDevices", len(size.HostDevices) > 0 && len(domain.Devices.HostDevices) > 0},
	} {
		if field.set {
			return fmt.Errorf("VM field(s) spec.template.spec.%s conflicts with selected instance type", field.path)
		}
	}
	cpu.Sockets, cpu.Cores, cpu.Threads = size.CPU.Guest, 1, 1
	domain.CPU, domain.Memory = cpu, &kubevirtv1.Memory{Guest: &size.Memory.Guest}
	domain.Devices.GPUs = append(domain.Devices.GPUs, size.GPUs...)
	domain.Devices.HostDevices = append(domain.Devices.HostDevices, size.HostDevices...)
	domain.LaunchSecurity = cmp.Or(domain.LaunchSecurity, size.LaunchSecurity)
	if size.NodeSelector != nil {
		spec.NodeSelector = size.NodeSelector
	}
	return nil
}

// ApplyPreference fills in the device settings that bear on hot-plug and migration.
func ApplyPreference(spec *kubevirtv1.VirtualMachineInstanceSpec, preference *instancetypev1.VirtualMachinePreferenceSpec) {
	if preference == nil || preference.Devices == nil {
		return
	}
	devices, preferred := &spec.Domain.Devices, preference.Devices
	devices.AutoattachPodInterface = cmp.Or(devices.AutoattachPodInterface, preferred.PreferredAutoattachPodInterface)
	if preferred.PreferredDisableHotplug != nil && *preferred.PreferredDisableHotplug {
		devices.DisableHotplug = true
	}
	for _, disk := range devices.Disks {
		if disk.Disk != nil {
			disk.Disk.Bus = cmp.Or(disk.Disk.Bus, preferred.PreferredDiskBus)
		}
	}
	if pod := PodInterface(spec); pod != nil && pod.InterfaceBindingMethod == (kubevirtv1.InterfaceBindingMethod{}) && pod.Binding == nil {
		pod.Masquerade = preferred.PreferredInterfaceMasquerade
	}
}

// PodInterface returns the interface on the pod network, or nil.
func PodInterface(spec *kubevirtv1.VirtualMachineInstanceSpec) *kubevirtv1.Interface {
	network := first(spec.Networks, func(n kubevirtv1.Network) bool { return n.Pod != nil })
	return first(spec.Domain.Devices.Interfaces, func(i kubevirtv1.Interface) bool { return network != nil && i.Name == network.Name })
}
