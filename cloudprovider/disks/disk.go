package disks

import (
	"fmt"
	"slices"

	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Disk is a DataVolume as a guest is to see it.
type Disk struct {
	// Volume names the DataVolume, and the VM's volume and disk.
	Volume   string
	Serial   string
	Bus      kubevirtv1.DiskBus
	ReadOnly bool
	// Shared lets other VMs of the cluster have the volume too.
	Shared bool
	// MayBeWritable accepts a writable disk that is there already, as kubevirt-csi never attached one read-only.
	MayBeWritable bool
}

func (d Disk) options() *kubevirtv1.AddVolumeOptions {
	disk := &kubevirtv1.Disk{
		Serial:     d.Serial,
		DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: d.Bus, ReadOnly: d.ReadOnly}},
		// By default an I/O error on one volume pauses the whole worker.
		ErrorPolicy: new(kubevirtv1.DiskErrorPolicyReport),
	}
	if d.Shared {
		disk.Shareable, disk.Cache = new(true), kubevirtv1.CacheNone
	}
	return &kubevirtv1.AddVolumeOptions{
		Name:         d.Volume,
		Disk:         disk,
		VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: d.Volume}},
	}
}

// fits checks the disk against a running machine, and against the disks that it has or is about to get.
func (d Disk) fits(m machine) error {
	// KubeVirt would take the request, and never carry it out.
	if m.vmi.Spec.Domain.Devices.DisableHotplug {
		return fmt.Errorf("%w: VM %s has disableHotplug set, by its template or its preference", ErrRefused, m.vm.Name)
	}
	for _, other := range m.disks() {
		if other.Name != d.Volume {
			if other.Serial == d.Serial {
				return fmt.Errorf("%w: disk %s of VM %s has the serial %s already", ErrRefused, other.Name, m.vm.Name, d.Serial)
			}
			continue
		}
		target := other.Disk
		if target == nil || other.Serial != d.Serial || target.Bus != d.Bus ||
			target.ReadOnly != d.ReadOnly && (target.ReadOnly || !d.MayBeWritable) {
			return fmt.Errorf("%w: VM %s has %s with another serial, bus or read-only flag", ErrMismatch, m.vm.Name, d.Volume)
		}
	}
	return nil
}

func (m machine) disks() []kubevirtv1.Disk {
	disks := slices.Clone(m.template().Domain.Devices.Disks)
	for _, request := range m.requests() {
		if add := request.AddVolumeOptions; add != nil && add.Disk != nil {
			disk := *add.Disk
			disk.Name = add.Name
			disks = append(disks, disk)
		}
	}
	return disks
}
