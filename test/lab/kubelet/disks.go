package kubelet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// virtioSerialLength is VIRTIO_BLK_ID_BYTES.
const virtioSerialLength = 20

// Disks shows files as a guest sees hot-plugged disks: a device node such as sdb, and a folder with the serial in
// sysfs. The devices are real loop devices. The folders are made up, as a loop device has no serial.
type Disks struct {
	sys, dev, label string

	mu      sync.Mutex
	plugged []*Disk
	count   int
}

// DiskSpec describes a disk.
type DiskSpec struct {
	File   string
	Serial string
	// Virtio selects that bus instead of SCSI.
	Virtio   bool
	ReadOnly bool
}

// Disk is a plugged disk.
type Disk struct {
	// Path is its device node, for this process.
	Path string

	sys   string
	loop  *Loop
	owner *Disks
}

// NewDisks returns disks that appear in the given sysfs and device folders.
func NewDisks(sys, dev string) *Disks { return &Disks{sys: sys, dev: dev, label: uniqueName()} }

// Plug adds a disk, under a name that no other has had.
func (d *Disks) Plug(spec DiskSpec) (*Disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	loop, err := attachLoop(spec.File, d.label, spec.ReadOnly)
	if err != nil {
		return nil, err
	}
	name := "sd" + virt.DiskLetters(d.count)
	if spec.Virtio {
		name = "vd" + virt.DiskLetters(d.count)
	}
	d.count++
	disk := &Disk{Path: filepath.Join(d.dev, name), sys: filepath.Join(d.sys, "block", name), loop: loop, owner: d}
	d.plugged = append(d.plugged, disk)
	return disk, disk.show(spec)
}

func (d *Disk) show(spec DiskSpec) error {
	number, err := deviceNumber(d.loop.File)
	if err != nil {
		return err
	}
	files := map[string]string{"dev": fmt.Sprintf("%d:%d\n", unix.Major(number), unix.Minor(number)), "ro": "0\n"}
	if spec.ReadOnly {
		files["ro"] = "1\n"
	}
	if spec.Virtio {
		files["serial"] = spec.Serial[:min(len(spec.Serial), virtioSerialLength)]
	} else {
		files["device/vpd_pg80"] = string([]byte{0, 0x80, 0, byte(len(spec.Serial))}) + spec.Serial
		files["device/rescan"] = ""
	}
	if err := os.MkdirAll(filepath.Join(d.sys, "device"), 0o755); err != nil {
		return err
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(d.sys, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return os.NewSyscallError("mknod", unix.Mknod(d.Path, unix.S_IFBLK|0o660, int(number)))
}

// Resize shows the guest the size that the file has now.
func (d *Disk) Resize() error { return d.loop.Resize() }

// Mounted reports whether the disk's filesystem is mounted, in any namespace.
func (d *Disk) Mounted() (bool, error) {
	device, err := os.OpenFile(d.Path, os.O_RDONLY|os.O_EXCL, 0)
	if err == nil {
		return false, device.Close()
	}
	if errors.Is(err, unix.EBUSY) {
		return true, nil
	}
	return false, err
}

// Unplug takes the disk out of sight. Unlike a real one, it goes on working for whatever has it mounted.
func (d *Disk) Unplug() error {
	d.owner.mu.Lock()
	defer d.owner.mu.Unlock()
	d.owner.plugged = slices.DeleteFunc(d.owner.plugged, func(other *Disk) bool { return other == d })
	return errors.Join(os.Remove(d.Path), os.RemoveAll(d.sys), d.loop.Close())
}

// Close gives up the loop devices of the disks that are still plugged.
func (d *Disks) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := detachStackedLoops(d.label)
	for _, disk := range d.plugged {
		err = errors.Join(err, disk.loop.Close())
	}
	d.plugged = nil
	return err
}
