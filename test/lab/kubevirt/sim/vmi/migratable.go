package vmi

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (in *instance) reportMigratable() {
	reason, message := in.migrationBlocker()
	virt.SetCondition(in.VirtualMachineInstance, kubevirtv1.VirtualMachineInstanceIsMigratable, reason == "", reason, message)
}

// migrationBlocker returns the first rule that fails. Like KubeVirt, it does not look at where a volume can be reached.
func (in *instance) migrationBlocker() (reason, message string) {
	domain := in.Spec.Domain
	switch {
	case !in.networkMigrates():
		return kubevirtv1.VirtualMachineInstanceReasonInterfaceNotMigratable, fmt.Sprintf(
			"cannot migrate VMI which does not use masquerade, bridge with %s VM annotation or a migratable plugin to connect to the pod network",
			kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation)
	case len(domain.Devices.HostDevices)+len(domain.Devices.GPUs) > 0:
		return kubevirtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable, "VMI uses a PCI host devices"
	case domain.LaunchSecurity != nil && domain.LaunchSecurity.SEV != nil:
		return kubevirtv1.VirtualMachineInstanceReasonSEVNotMigratable, "VMI uses SEV"
	case slices.ContainsFunc(domain.Devices.Disks, func(d kubevirtv1.Disk) bool { return d.LUN != nil && d.LUN.Reservation }):
		return kubevirtv1.VirtualMachineInstanceReasonPRNotMigratable, "VMI uses SCSI persistent reservation"
	case domain.Features != nil && domain.Features.HypervPassthrough != nil && ptr.Deref(domain.Features.HypervPassthrough.Enabled, false):
		return kubevirtv1.VirtualMachineInstanceReasonHypervPassthroughNotMigratable, "VMI uses hyperv passthrough"
	}
	for _, volume := range in.Spec.Volumes {
		if message := in.diskBlocker(volume); message != "" {
			return kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable, message
		}
	}
	return "", ""
}

func (in *instance) networkMigrates() bool {
	nic := virt.PodInterface(&in.Spec)
	switch {
	case nic == nil || nic.Masquerade != nil:
		return true
	case nic.Binding != nil:
		network := in.config.NetworkConfiguration
		return network != nil && network.Binding[nic.Binding.Name].Migration != nil
	}
	_, allowed := in.Annotations[kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation]
	return allowed
}

func (in *instance) diskBlocker(volume kubevirtv1.Volume) string {
	const rule = "live migration requires that all PVCs must be shared (using ReadWriteMany access mode)"
	backing, isClaim := in.backings[volume.Name]
	switch {
	case volume.HostDisk != nil && !ptr.Deref(volume.HostDisk.Shared, false):
		return "cannot migrate VMI with non-shared HostDisk"
	case !isClaim:
		return ""
	case backing.Claim == nil:
		return fmt.Sprintf("cannot migrate VMI: Unable to determine if PVC %s is shared, %s", virt.ClaimName(volume), rule)
	case !slices.Contains(backing.Claim.Spec.AccessModes, corev1.ReadWriteMany):
		return fmt.Sprintf("cannot migrate VMI: PVC %s is not shared, %s", backing.Claim.Name, rule)
	}
	return ""
}
