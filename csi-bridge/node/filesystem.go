package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

const (
	defaultFilesystem = "ext4"
	xfs               = "xfs"

	blkidFoundNothing = 2
	fsckCorrected     = 1
	fsckUncorrected   = 4

	// signatureArea is how much at either end of a disk must be readable. Signatures are kept there; the farthest from
	// the start is LUKS2's second header, at 4 MiB.
	signatureArea = 5 << 20
)

// mountDisk mounts the filesystem on a disk, and makes one first only if the disk is new or blank. The programs that
// it runs outlive the context, as a half-made or half-repaired filesystem is worse than a late answer.
func (s *Service) mountDisk(ctx context.Context, d disk, v volume, path string) error {
	found, err := s.probe(d)
	if err != nil {
		return err
	}
	fsType := cmp.Or(found, v.fsType, defaultFilesystem)
	switch {
	case found == "" && v.readOnly:
		return status.Errorf(codes.FailedPrecondition, "disk %s has no filesystem, and a read-only volume is never formatted", d.path)
	case found == "":
		if err := s.requireExpendable(ctx, d, v); err != nil {
			return err
		}
		return s.mounter.FormatAndMount(d.path, path, fsType, mountOptions(v, fsType))
	case v.fsType != "" && (v.fsType == xfs) != (found == xfs):
		return status.Errorf(codes.FailedPrecondition,
			"disk %s holds %s, not %s, and was left untouched: %s fsType %[2]s", d.path, found, v.fsType, remake)
	case found != xfs && !v.readOnly: // xfs recovers as it mounts.
		if err := s.check(ctx, d); err != nil {
			return err
		}
	}
	// Not FormatAndMount, which would probe again and take some failures for a blank disk.
	return s.mounter.Mount(d.path, path, fsType, mountOptions(v, fsType))
}

func mountOptions(v volume, fsType string) []string {
	options := slices.Clone(v.mountFlags)
	if fsType == xfs {
		options = append(options, "nouuid") // A clone has the UUID of its source, which may be mounted here too.
	}
	if v.readOnly {
		options = append(options, "ro")
	}
	return options
}

// probe returns the filesystem on a disk, or "" if it has no signature. Anything else, and any doubt, is an error.
func (s *Service) probe(d disk) (string, error) {
	output, err := s.mounter.Exec.Command("blkid", "-p", "-o", "export", d.path).CombinedOutput()
	if exitStatus(err) == blkidFoundNothing && len(output) == 0 {
		// blkid says the same of a disk that it could not read.
		if err = readEnds(d.path); err == nil {
			return "", nil
		}
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell what disk %s holds, so it was left untouched: %w %s", d.path, err, trim(output))
	}
	tags := strings.Split(trim(output), "\n")
	for _, fsType := range driver.Filesystems {
		if slices.Contains(tags, "TYPE="+fsType) {
			return fsType, nil
		}
	}
	return "", status.Errorf(codes.FailedPrecondition,
		"disk %s holds something other than an ext or xfs filesystem, and was left untouched: %s", d.path, strings.Join(tags, " "))
}

func readEnds(path string) error {
	device, err := os.Open(path)
	if err != nil {
		return err
	}
	defer device.Close()
	size, err := device.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if size == 0 {
		return errors.New("its size is 0")
	}
	length := min(size, signatureArea)
	for _, offset := range []int64{0, size - length} {
		if _, err := io.CopyN(io.Discard, io.NewSectionReader(device, offset, length), length); err != nil {
			return err
		}
	}
	return nil
}

// check makes the repairs to an ext filesystem that are safe without a person.
func (s *Service) check(ctx context.Context, d disk) error {
	// kubevirt-csi may have mounted the disk for a pod that still runs.
	if mounted, err := isMounted(d); mounted || err != nil {
		return err
	}
	output, err := s.mounter.Exec.Command("fsck", "-a", d.path).CombinedOutput()
	switch {
	case exitStatus(err) == fsckUncorrected:
		return status.Errorf(codes.FailedPrecondition, "the filesystem on disk %s needs a repair by hand: %s", d.path, trim(output))
	case exitStatus(err) == fsckCorrected:
		klog.FromContext(ctx).Info("Repaired a filesystem", "disk", d.path, "output", trim(output))
	case err != nil:
		// The kernel may know features that this fsck does not, and it refuses what it cannot mount.
		klog.FromContext(ctx).Error(err, "Mounting a filesystem unchecked", "disk", d.path, "output", trim(output))
	}
	return nil
}

// grow makes a mounted filesystem fill its disk.
func (s *Service) grow(d disk, path string) error {
	_, err := mount.NewResizeFs(s.mounter.Exec).Resize(d.path, path)
	return err
}

// exitStatus returns the status of a program that ran and failed, or else 0.
func exitStatus(err error) int {
	if exit, ok := errors.AsType[exec.ExitError](err); ok {
		return exit.ExitStatus()
	}
	return 0
}
