package mobility

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// RestartObstacle tells why the VM cannot be restarted on another host with its state, or returns "". Hot-plugged disks
// are no obstacle, as they leave with the tenant's Pods.
func (i Instance) RestartObstacle(vm *kubevirtv1.VirtualMachine) string {
	strategy, _ := vm.RunStrategy()
	return cmp.Or(restartObstacle(&i.VMI.Spec, strategy), i.tie(i.bootDisks()))
}

func restartObstacle(spec *kubevirtv1.VirtualMachineInstanceSpec, strategy kubevirtv1.VirtualMachineRunStrategy) string {
	for _, volume := range spec.Volumes {
		if kind := scratchKind(volume); kind != "" && !readOnly(spec, volume.Name) {
			return fmt.Sprintf("a restart would lose what was written to the %s %s", kind, volume.Name)
		}
		if localHostDisk(volume) {
			return fmt.Sprintf("the host disk %s cannot leave its host", volume.Name)
		}
	}
	if strategy == kubevirtv1.RunStrategyOnce {
		return "the run strategy Once allows no restart"
	}
	return ""
}

// scratchKind names the kinds of volume whose writes last only as long as the VMI.
func scratchKind(volume kubevirtv1.Volume) string {
	switch {
	case volume.ContainerDisk != nil:
		return "container disk"
	case volume.EmptyDisk != nil:
		return "empty disk"
	case volume.Ephemeral != nil:
		return "ephemeral disk"
	}
	return ""
}

func localHostDisk(volume kubevirtv1.Volume) bool {
	return volume.HostDisk != nil && !ptr.Deref(volume.HostDisk.Shared, false)
}

func readOnly(spec *kubevirtv1.VirtualMachineInstanceSpec, volume string) bool {
	return slices.ContainsFunc(spec.Domain.Devices.Disks, func(d kubevirtv1.Disk) bool {
		return d.Name == volume && (d.CDRom != nil && ptr.Deref(d.CDRom.ReadOnly, true) || d.Disk != nil && d.Disk.ReadOnly)
	})
}
