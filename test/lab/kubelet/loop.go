package kubelet

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Loop is an open loop device. The kernel frees it once it is neither open nor mounted.
type Loop struct{ *os.File }

// AttachLoop returns a loop device for a file. Its name holds on every node too.
func AttachLoop(path string) (*Loop, error) { return attachLoop(path, uniqueName(), false) }

// Resize gives the device the size that its file has now.
func (l *Loop) Resize() error { return unix.IoctlSetInt(int(l.Fd()), unix.LOOP_SET_CAPACITY, 0) }

// attachLoop puts the label in the place of the file's name in the device's status.
func attachLoop(path, label string, readOnly bool) (*Loop, error) {
	backing, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, err
	}
	defer control.Close()

	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	copy(config.Info.File_name[:], label)
	if readOnly {
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, os.NewSyscallError("finding a free loop device", err)
		}
		loop, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return &Loop{loop}, nil
		}
		loop.Close()
		// Loop devices belong to the whole machine, so another program may have taken this one first.
		if !errors.Is(err, unix.EBUSY) {
			return nil, os.NewSyscallError("setting up a loop device", err)
		}
	}
}

func deviceNumber(device *os.File) (uint64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(device.Fd()), &stat)
	return stat.Rdev, err
}

// detachStackedLoops detaches the loop devices that kubelet has put on top of those whose label has the prefix. They
// alone outlive a node, and would keep the ones below.
func detachStackedLoops(prefix string) error {
	var labelled []uint64
	err := eachLoop(func(loop *os.File, status *unix.LoopInfo64) error {
		if !strings.HasPrefix(unix.ByteSliceToString(status.File_name[:]), prefix) {
			return nil
		}
		number, err := deviceNumber(loop)
		labelled = append(labelled, number)
		return err
	})
	return errors.Join(err, eachLoop(func(loop *os.File, status *unix.LoopInfo64) error {
		if !slices.Contains(labelled, status.Rdevice) {
			return nil
		}
		return unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_CLR_FD, 0)
	}))
}

// eachLoop visits the loop devices that are in use, and passes over any that is freed meanwhile.
func eachLoop(visit func(*os.File, *unix.LoopInfo64) error) error {
	paths, err := filepath.Glob("/dev/loop[0-9]*")
	for _, path := range paths {
		loop, openErr := os.Open(path)
		if openErr != nil {
			continue
		}
		if status, unused := unix.IoctlLoopGetStatus64(int(loop.Fd())); unused == nil {
			err = errors.Join(err, visit(loop, status))
		}
		loop.Close()
	}
	return err
}
