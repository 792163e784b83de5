package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// mounted is a volume as the kernel has it mounted.
type mounted struct {
	// device is major:minor of the disk behind the filesystem, or of the raw device that is bound there.
	device   string
	block    bool
	fsType   string
	readOnly bool
}

// topMount returns the uppermost mount at a path, or nil. It does not touch the path, which fails when the disk has.
func topMount(path string) (*mountinfo.Info, error) {
	path = filepath.Clean(path)
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	path = filepath.Join(parent, filepath.Base(path))
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if len(mounts) == 0 {
		return nil, err
	}
	return mounts[len(mounts)-1], err
}

// mountAt describes what is mounted at a path, or returns nil.
func mountAt(path string) (*mounted, error) {
	info, err := topMount(path)
	if info == nil || err != nil {
		return nil, err
	}
	m := &mounted{device: deviceOf(info), fsType: info.FSType, readOnly: slices.Contains(strings.Split(info.Options, ","), "ro")}
	// A raw volume is one file out of /dev, where a filesystem volume is mounted whole.
	if info.Root != "/" && !isNFS(info.FSType) {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil {
			return nil, fmt.Errorf("examining %s: %w", path, err)
		}
		if m.block = stat.Mode&unix.S_IFMT == unix.S_IFBLK; m.block {
			m.device = deviceNumber(stat.Rdev)
		}
	}
	return m, nil
}

// volumeAt is mountAt for the calls that need a volume to be there.
func volumeAt(volumeID, path string) (*mounted, error) {
	m, err := mountAt(path)
	if m == nil && err == nil {
		return nil, status.Errorf(codes.NotFound, "volume %s is not mounted at %s", volumeID, path)
	}
	return m, err
}

func isMounted(d disk) (bool, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return deviceOf(m) != d.number, false })
	return len(mounts) > 0, err
}

func deviceOf(m *mountinfo.Info) string { return fmt.Sprintf("%d:%d", m.Major, m.Minor) }

// deviceNumber is generic because dev_t differs between Linux and macOS.
func deviceNumber[T int32 | uint64](device T) string {
	return fmt.Sprintf("%d:%d", unix.Major(uint64(device)), unix.Minor(uint64(device)))
}

// ownMount returns the disk's mount at a path, or nil if the path is free. It clears away the mount of a disk that has
// left the VM, as one does that was detached by force and has come back under another name.
func (s *Service) ownMount(d disk, path string) (*mounted, error) {
	m, err := mountAt(path)
	if m == nil || m.device == d.number {
		return m, err
	}
	other, err := s.host.diskNumbered(m.device)
	switch {
	case err == nil:
		return nil, status.Errorf(codes.AlreadyExists, "%s is in use by disk %s, and this volume is disk %s", path, other.path, d.path)
	case status.Code(err) == codes.NotFound:
		return nil, s.unmount(path)
	}
	return nil, err
}

// unmount removes every mount at a path, as they can be stacked. None is no error.
func (s *Service) unmount(path string) error {
	for {
		top, err := topMount(path)
		if top == nil || err != nil {
			return err
		}
		unmount := s.mounter.Unmount
		if isNFS(top.FSType) {
			unmount = detach
		}
		if err := unmount(path); err != nil {
			return err
		}
	}
}

// bind makes source appear at target too.
func (s *Service) bind(source, target string, v volume) error {
	if err := makeMountPoint(target, v.block); err != nil {
		return err
	}
	if !v.readOnly {
		return s.mounter.Mount(source, target, "", []string{"bind"})
	}
	// A bind mount turns read-only by a remount, which does not propagate from this container to the host. A bind of a
	// mount that is read-only already does, and is never writable for a moment either.
	scratch, err := os.MkdirTemp("", "read-only")
	if err != nil {
		return err
	}
	defer os.Remove(scratch)
	step := filepath.Join(scratch, "volume")
	if err := makeMountPoint(step, v.block); err != nil {
		return err
	}
	defer os.Remove(step)
	if err = s.mounter.Mount(source, step, "", []string{"bind", "ro"}); err == nil {
		err = s.mounter.Mount(step, target, "", []string{"bind", "ro"})
	}
	return errors.Join(err, s.unmount(step))
}

func makeMountPoint(path string, block bool) error {
	if !block {
		return os.MkdirAll(path, 0o750)
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o640)
	if err != nil {
		return err
	}
	return file.Close()
}
