package kubelet

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	mirrorInterval = 200 * time.Millisecond
	// unmountGrace lets a container that is starting drop its copy of the node's mounts.
	unmountGrace = 10 * time.Second
)

// VM is a virtual machine in a simulated infra cluster.
type VM struct {
	client.ObjectKey
	Infra     client.Reader
	Simulator *sim.Simulator
}

// Mirror does QEMU's part until the context ends: each hot-plugged volume that is Ready in the VM's VMI is a disk, of
// its claim's size. It fails if a volume is taken from the VM while its filesystem is mounted.
func (d *Disks) Mirror(ctx context.Context, vm VM) error {
	m := mirror{disks: d, vm: vm, plugged: map[string]*Disk{}}
	err := wait.PollUntilContextCancel(ctx, mirrorInterval, true, func(ctx context.Context) (bool, error) { return false, m.sync(ctx) })
	if ctx.Err() == nil {
		return fmt.Errorf("the disks of VM %s: %w", vm.ObjectKey, err)
	}
	return nil
}

type mirror struct {
	disks   *Disks
	vm      VM
	plugged map[string]*Disk
}

func (m mirror) sync(ctx context.Context) error {
	var vmi kubevirtv1.VirtualMachineInstance
	if err := m.vm.Infra.Get(ctx, m.vm.ObjectKey, &vmi); client.IgnoreNotFound(err) != nil {
		return err
	}
	ready := func(name string) bool {
		status := virt.FindVolumeStatus(&vmi, name)
		return status != nil && status.Phase == kubevirtv1.VolumeReady
	}
	for name, disk := range m.plugged {
		var err error
		if ready(name) {
			err = disk.Resize()
		} else {
			err = m.unplug(ctx, name)
		}
		if err != nil {
			return err
		}
	}
	for _, volume := range virt.Hotplugged(&vmi.Spec) {
		if ready(volume.Name) && m.plugged[volume.Name] == nil {
			if err := m.plug(ctx, volume, virt.FindDisk(&vmi.Spec, volume.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m mirror) plug(ctx context.Context, volume kubevirtv1.Volume, disk *kubevirtv1.Disk) error {
	file, err := m.vm.Simulator.VolumeFile(ctx, client.ObjectKey{Namespace: m.vm.Namespace, Name: virt.ClaimName(volume)})
	if err != nil {
		return err
	}
	m.plugged[volume.Name], err = m.disks.Plug(DiskSpec{
		File:     file,
		Serial:   disk.Serial,
		Virtio:   virt.Bus(disk) == kubevirtv1.DiskBusVirtio,
		ReadOnly: disk.Disk != nil && disk.Disk.ReadOnly,
	})
	return err
}

func (m mirror) unplug(ctx context.Context, name string) error {
	disk := m.plugged[name]
	if err := wait.PollUntilContextTimeout(ctx, mirrorInterval, unmountGrace, true, func(context.Context) (bool, error) {
		mounted, err := disk.Mounted()
		return !mounted, err
	}); err != nil {
		return fmt.Errorf("volume %s was detached while it was mounted: %w", name, err)
	}
	delete(m.plugged, name)
	return disk.Unplug()
}
