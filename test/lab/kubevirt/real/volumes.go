package real

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubelet"
)

// volumes turns the backends' files into devices: one loop device for each, from its first use until it is deleted.
type volumes struct {
	mu   sync.Mutex
	open map[string]*volume // By file.
}

type volume struct {
	loop *kubelet.Loop
	// mount is where this process has the volume's filesystem. It is empty for a block volume.
	mount string
}

// use returns the volume of a file. A filesystem is XFS, since growing a mounted ext4 needs a capability that a sandbox
// may lack.
func (v *volumes) use(ctx context.Context, file string, filesystem bool) (*volume, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if open := v.open[file]; open != nil {
		return open, nil
	}
	loop, err := kubelet.AttachLoop(file)
	if err != nil {
		return nil, err
	}
	opened := &volume{loop: loop}
	if filesystem {
		opened.mount = file + ".mount"
		// A copy has its source's UUID, and may be larger. Pods of any user write to it.
		if _, err := controlplane.Output(exec.CommandContext(context.WithoutCancel(ctx), "sh", "-ec", `
			blkid --probe "$1" || mkfs.xfs -q "$1"
			mount --mkdir -o nouuid "$1" "$2"
			xfs_growfs "$2"
			chmod 777 "$2"`, "use", loop.Name(), opened.mount)); err != nil {
			return nil, errors.Join(err, loop.Close())
		}
	}
	v.open[file] = opened
	return opened, nil
}

// image returns the file that holds a VM's disk on a filesystem volume.
func (v *volume) image() string { return filepath.Join(v.mount, "disk.img") }

// ifOpen acts on the volume of a file, unless nothing has used it yet.
func (v *volumes) ifOpen(file string, act func(*volume) error) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if open := v.open[file]; open != nil {
		return act(open)
	}
	return nil
}

func (v *volumes) Flush(file string) error {
	return v.ifOpen(file, func(open *volume) error {
		if open.mount == "" {
			return open.loop.Sync()
		}
		dir, err := os.Open(open.mount)
		if err != nil {
			return err
		}
		return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
	})
}

func (v *volumes) Resize(file string) error {
	return v.ifOpen(file, func(open *volume) error {
		if err := open.loop.Resize(); err != nil || open.mount == "" {
			return err
		}
		_, err := controlplane.Output(exec.Command("xfs_growfs", open.mount))
		return err
	})
}

func (v *volumes) Release(file string) error {
	return v.ifOpen(file, func(open *volume) error {
		delete(v.open, file)
		if open.mount == "" {
			return open.loop.Close()
		}
		return errors.Join(unix.Unmount(open.mount, unix.MNT_DETACH), os.Remove(open.mount), open.loop.Close())
	})
}

func (v *volumes) close() (err error) {
	for file := range v.open {
		err = errors.Join(err, v.Release(file))
	}
	return err
}
