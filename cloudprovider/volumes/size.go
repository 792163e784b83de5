package volumes

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

const (
	// Alignment is the unit of a disk's size. KubeVirt rounds a disk image down to it.
	Alignment = 1 << 20
	// defaultOverhead is CDI's since v1.63, and more than it was before.
	defaultOverhead = 0.06
	cdiConfigName   = "config"

	// The margin is for what an empty filesystem keeps to itself, because CDI and KubeVirt take their overhead off the
	// space that is free. The share covers ext4's inodes, journal and 5% for root, and the reserve covers XFS's log.
	marginShare   = 0.08
	marginReserve = 128 << 20
)

// withMargin returns the size of a filesystem that has room for some bytes.
func withMargin(bytes int64) int64 { return grossSize(bytes+marginReserve, marginShare) }

// claimFor returns the size of a Filesystem claim on which KubeVirt lets a disk image grow to a size.
func claimFor(size int64, overhead float64) int64 { return withMargin(grossSize(size, overhead)) }

// grossSize returns the aligned size that still has rest bytes after a share of it is taken off.
func grossSize(rest int64, share float64) int64 {
	return int64(math.Ceil(float64(rest)/(1-share)/Alignment)) * Alignment
}

func isFilesystem(mode *corev1.PersistentVolumeMode) bool {
	return ptr.Deref(mode, "") == corev1.PersistentVolumeFilesystem
}

// request returns what a new DataVolume has to ask for. CDI adds its overhead to that.
func (s *Store) request(ctx context.Context, spec Spec, from origin, mode *corev1.PersistentVolumeMode) (int64, error) {
	size := max(spec.Size, from.size)
	switch {
	case !isFilesystem(mode):
		return max(size, from.claimSize), nil
	case spec.Source == Source{}:
		return withMargin(size), nil
	case from.class != spec.Class.Name:
		// The source's image must fit as it is, on a filesystem that may keep more than the source's did.
		from.claimSize = withMargin(from.claimSize)
	}
	// CDI leaves a copy's image at its source's size, and KubeVirt grows it.
	overhead, err := s.overhead(ctx, spec.Class.Name)
	return max(claimFor(size, overhead), from.claimSize), err
}

// offer is a class, as used for volumes of one node or of several.
type offer struct {
	class  string
	shared bool
}

// modeOf returns Filesystem if a new volume is known to become a disk image, and otherwise leaves the mode to CDI.
func (s *Store) modeOf(ctx context.Context, spec Spec) (*corev1.PersistentVolumeMode, error) {
	modes, err := s.modes(ctx, spec)
	if _, seen := s.filesystems.Load(offer{spec.Class.Name, spec.Shared}); seen || len(modes) > 0 && isFilesystem(&modes[0]) {
		return new(corev1.PersistentVolumeFilesystem), nil
	}
	return nil, err
}

// modes returns the volume modes that the StorageProfile has for a new volume, best first. It may be unreadable.
func (s *Store) modes(ctx context.Context, spec Spec) (modes []corev1.PersistentVolumeMode, _ error) {
	profile, err := infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (*cdiv1.StorageProfile, error) {
		return optional(infracluster.Of[*cdiv1.StorageProfile](infra).Peek(ctx, spec.Class.Name))
	})
	if profile == nil {
		return nil, client.IgnoreNotFound(err)
	}
	for _, set := range profile.Status.ClaimPropertySets {
		if !spec.Shared || slices.Contains(set.AccessModes, corev1.ReadWriteMany) {
			modes = append(modes, ptr.Deref(set.VolumeMode, corev1.PersistentVolumeFilesystem))
		}
	}
	return modes, nil
}

// overhead returns the share of a class's filesystems that CDI and KubeVirt keep free.
func (s *Store) overhead(ctx context.Context, class string) (float64, error) {
	config, err := infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (*cdiv1.CDIConfig, error) {
		return optional(infracluster.Of[*cdiv1.CDIConfig](infra).Fetch(ctx, cdiConfigName))
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return 0, err
	}
	if config == nil || config.Status.FilesystemOverhead == nil {
		return defaultOverhead, nil
	}
	text, perClass := config.Status.FilesystemOverhead.StorageClass[class]
	if !perClass {
		text = config.Status.FilesystemOverhead.Global
	}
	overhead, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil || overhead < 0 || overhead >= 1 {
		return 0, fmt.Errorf("%w: CDI's filesystem overhead is %q, not a number below 1", ErrPrecondition, text)
	}
	return overhead, nil
}
