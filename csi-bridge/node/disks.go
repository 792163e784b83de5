package node

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

// sysfsInterval paces the waits for a disk. They poll, because sysfs sends no inotify events.
const sysfsInterval = 100 * time.Millisecond

// disk is a whole disk that has a serial.
type disk struct {
	// path is its device node and sys its folder in sysfs.
	path, sys string
	// number is major:minor.
	number   string
	serial   string
	virtio   bool
	readOnly bool
}

func (d disk) hasSerial(serial string) bool {
	if d.virtio && len(serial) > driver.VirtioSerialLength {
		serial = serial[:driver.VirtioSerialLength]
	}
	return d.serial == serial
}

// disks lists the disks that have a serial. One that cannot be read must not hide the others, so both results count.
func (h Host) disks() ([]disk, error) {
	entries, err := os.ReadDir(filepath.Join(h.Sys, "block"))
	var disks []disk
	for _, entry := range entries {
		d := disk{path: filepath.Join(h.Dev, entry.Name()), sys: filepath.Join(h.Sys, "block", entry.Name())}
		if readErr := d.read(); readErr == nil && d.serial != "" {
			disks = append(disks, d)
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
	}
	return disks, err
}

// read fills in the disk from sysfs. It returns fs.ErrNotExist for one with no serial, or no device node yet.
func (d *disk) read() (err error) {
	d.serial, err = readText(filepath.Join(d.sys, "serial"))
	if d.virtio = err == nil; errors.Is(err, fs.ErrNotExist) {
		d.serial, err = readSCSISerial(filepath.Join(d.sys, "device", "vpd_pg80"))
	}
	if err != nil {
		return err
	}
	if d.number, err = readText(filepath.Join(d.sys, "dev")); err != nil {
		return err
	}
	readOnly, err := readText(filepath.Join(d.sys, "ro"))
	if err != nil {
		return err
	}
	d.readOnly = readOnly == "1"
	_, err = os.Stat(d.path)
	return err
}

func readText(path string) (string, error) {
	text, err := os.ReadFile(path)
	return trim(text), err
}

// readSCSISerial decodes the Unit Serial Number page: device type, page code, a 16-bit length and the serial.
func readSCSISerial(path string) (string, error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	if len(page) < 4 || page[1] != 0x80 || int(binary.BigEndian.Uint16(page[2:])) > len(page)-4 {
		return "", fmt.Errorf("%s is not a serial number page", path)
	}
	return trim(page[4:][:binary.BigEndian.Uint16(page[2:])]), nil
}

func trim(text []byte) string { return strings.Trim(string(text), " \n\x00") }

// awaitDisk returns the one disk with the serial. The guest sees a disk a moment after KubeVirt calls it Ready.
func (h Host) awaitDisk(ctx context.Context, serial string) (disk, error) {
	var found []disk
	var unreadable error
	// Running out of time is reported below, as the disk's absence.
	_ = wait.PollUntilContextTimeout(ctx, sysfsInterval, h.DiskWait, true, func(context.Context) (bool, error) {
		found, unreadable = h.disks()
		found = slices.DeleteFunc(found, func(d disk) bool { return !d.hasSerial(serial) })
		return len(found) > 0, nil
	})
	switch {
	case len(found) == 1:
		return found[0], nil
	case len(found) > 1:
		return disk{}, status.Errorf(codes.FailedPrecondition,
			"disks %s and %s both have serial %q, so neither is safe to use", found[0].path, found[1].path, serial)
	case unreadable != nil:
		return disk{}, fmt.Errorf("no readable disk has serial %q: %w", serial, unreadable)
	}
	return disk{}, status.Errorf(codes.NotFound, "no disk with serial %q has appeared in this VM", serial)
}

// diskNumbered returns the disk with a device number, or NotFound once it has left the VM.
func (h Host) diskNumbered(number string) (disk, error) {
	disks, err := h.disks()
	if i := slices.IndexFunc(disks, func(d disk) bool { return d.number == number }); i >= 0 {
		return disks[i], nil
	}
	if err != nil {
		return disk{}, err
	}
	return disk{}, status.Errorf(codes.NotFound, "device %s is not a disk of this VM", number)
}

// awaitSize waits for the guest to see that a disk has grown, and returns its size.
func (h Host) awaitSize(ctx context.Context, d disk, required int64) (size int64, err error) {
	if size, err = deviceSize(d.path); err != nil || size >= required {
		return size, err
	}
	// A SCSI disk keeps its old size if the guest missed the notice of the new one.
	if !d.virtio {
		if err := os.WriteFile(filepath.Join(d.sys, "device", "rescan"), []byte("1"), 0); err != nil {
			return 0, err
		}
	}
	err = wait.PollUntilContextTimeout(ctx, sysfsInterval, h.DiskWait, true, func(context.Context) (bool, error) {
		size, err = deviceSize(d.path)
		return size >= required, err
	})
	if wait.Interrupted(err) {
		return 0, status.Errorf(codes.Unavailable, "disk %s has %d bytes of the %d asked for; a disk grows only if its "+
			"infra volume has room, and before KubeVirt v1.8.2 only with the ExpandDisks feature gate", d.path, size, required)
	}
	return size, err
}

func deviceSize(path string) (int64, error) {
	device, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer device.Close()
	return device.Seek(0, io.SeekEnd)
}
