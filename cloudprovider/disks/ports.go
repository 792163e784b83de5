package disks

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/hardware"
)

const portRemedy = "use a class with the bus scsi, or another worker"

// requirePort keeps out a virtio disk that would find no port, and would then hold up every later disk of the VM. It asks
// the API server, since the watch may not show the request before this one.
func (a *attachment) requirePort(ctx context.Context, infra *infracluster.Access) error {
	if a.disk.Bus != kubevirtv1.DiskBusVirtio {
		return nil
	}
	m, err := live(ctx, infra, a.vm)
	if err != nil {
		return err
	}
	if !m.running() {
		return fmt.Errorf("VM %s has just stopped", a.vm)
	}
	others := m.hotpluggedVirtioDisks().Delete(a.disk.Volume)
	if ports, limited := hardware.VirtioPorts(m.vmi); limited && others.Len() >= ports {
		return fmt.Errorf("%w: VM %s has PCIe ports for %d virtio disks besides its own, and all are taken; %s", ErrNoPort, a.vm, ports, portRemedy)
	}
	return nil
}

// hotpluggedVirtioDisks includes those on their way in or out.
func (m machine) hotpluggedVirtioDisks() sets.Set[string] {
	names := sets.New[string]()
	for _, disk := range slices.Concat(m.disks(), m.vmi.Spec.Domain.Devices.Disks) {
		if hardware.IsVirtio(disk) {
			names.Insert(disk.Name)
		}
	}
	for _, status := range m.vmi.Status.VolumeStatus {
		if status.HotplugVolume != nil && strings.HasPrefix(status.Target, "vd") {
			names.Insert(status.Name)
		}
	}
	for _, volume := range slices.Concat(m.template().Volumes, m.vmi.Spec.Volumes) {
		if !hardware.Hotpluggable(volume) {
			names.Delete(volume.Name)
		}
	}
	return names
}

// overflows is true if libvirt has found no port for the disk after all, as when a hot-plugged interface took one.
func (d Disk) overflows(m machine, at presence) bool {
	return d.Bus == kubevirtv1.DiskBusVirtio && at.status != nil && at.status.Phase == kubevirtv1.HotplugVolumeMounted &&
		strings.Contains(m.syncFailure(), "No more available PCI slots")
}
