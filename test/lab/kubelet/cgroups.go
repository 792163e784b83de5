package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"k8s.io/apimachinery/pkg/util/wait"
)

// cgroupParents returns where a node's cgroups go: under this process's own in each version 1 hierarchy, or else at the
// root of version 2, where only a cgroup without processes can have children with controllers.
func cgroupParents() ([]string, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if len(mounts) == 0 {
		return []string{"/sys/fs/cgroup"}, err
	}
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var parents []string
	for line := range strings.Lines(string(own)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		controller, _, _ := strings.Cut(fields[1], ",")
		if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			return slices.Contains(strings.Split(m.VFSOptions, ","), controller)
		}); i >= 0 {
			parents = append(parents, filepath.Join(mounts[i].Mountpoint, strings.TrimPrefix(fields[2], mounts[i].Root)))
		}
	}
	return parents, nil
}

// makeCgroups returns the cgroups that it made, also when it fails.
func makeCgroups() (cgroups []string, err error) {
	parents, err := cgroupParents()
	if err != nil {
		return nil, err
	}
	name := uniqueName()
	for _, parent := range parents {
		cgroup := filepath.Join(parent, name)
		if err := os.Mkdir(cgroup, 0o755); err != nil {
			return cgroups, err
		}
		cgroups = append(cgroups, cgroup)
		// A new version 1 cpuset is empty, and admits no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, file)); err == nil {
				if err := os.WriteFile(filepath.Join(cgroup, file), value, 0); err != nil {
					return cgroups, err
				}
			}
		}
	}
	return cgroups, nil
}

// removeCgroups retries, as the kernel takes a moment to end the processes of a node that was killed.
func removeCgroups(cgroups []string) (err error) {
	_ = wait.PollUntilContextTimeout(context.Background(), 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		err = nil
		for _, cgroup := range cgroups {
			err = errors.Join(err, removeCgroup(cgroup))
		}
		return err == nil, nil
	})
	return err
}

func removeCgroup(cgroup string) error {
	entries, err := os.ReadDir(cgroup)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, removeCgroup(filepath.Join(cgroup, entry.Name())))
		}
	}
	if err = errors.Join(err, os.Remove(cgroup)); err != nil {
		return fmt.Errorf("removing a cgroup: %w", err)
	}
	return nil
}
