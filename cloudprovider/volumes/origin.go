package volumes

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// origin is what a source demands of a volume that is made from it. A blank volume has the zero value.
type origin struct {
	// size is as the tenant sees it. claimSize includes overhead, and the infra cluster copies into nothing smaller.
	size, claimSize int64
	class           string
	// mode and places are set for a clone that the storage driver makes.
	mode   *corev1.PersistentVolumeMode
	places topology.Places
	// share and layout are those of a shared filesystem.
	share  bool
	layout infrav1.ShareLayout
}

func (o origin) byDriver() bool { return o.mode != nil }

func (s *Store) origin(ctx context.Context, spec Spec) (origin, error) {
	switch {
	case spec.Source.Volume != "":
		volume, claim, err := s.boundVolume(ctx, spec.Source.Volume)
		if err != nil {
			return origin{}, err
		}
		from := origin{size: volume.Size, claimSize: extent(claim), class: ptr.Deref(claim.Spec.StorageClassName, ""), share: volume.Share, layout: volume.Layout}
		if clones, err := s.driverClones(ctx, volume, claim, spec); !clones {
			return from, err
		}
		from.mode, from.places = claim.Spec.VolumeMode, volume.Where()
		at, err := s.locate(ctx, claim, spec.Keys)
		if len(at.places) > 0 && !at.byHost && !at.everyPlace {
			from.places = at.places
		}
		return from, err
	case spec.Source.Snapshot != "":
		snapshot, err := s.readySnapshot(ctx, spec.Source.Snapshot)
		if err == nil && snapshot.origin.class == "" {
			return s.unrecordedOrigin(ctx, snapshot, spec)
		}
		return snapshot.origin, err
	}
	return origin{}, nil
}

// extent is the most that the disk on a claim can have. A filesystem's capacity may be that of a whole pool.
func extent(claim *corev1.PersistentVolumeClaim) int64 {
	requested := claim.Spec.Resources.Requests.Storage().Value()
	if isFilesystem(claim.Spec.VolumeMode) {
		return requested
	}
	return max(requested, claim.Status.Capacity.Storage().Value())
}

// promise keeps a clone in its source's zones, as storage drivers do not clone across them.
func (o origin) promise(spec Spec) (topology.Places, error) {
	demand := spec.Demand
	if len(o.places) > 0 && demand.Stated {
		if demand.among(o.places) == nil {
			return nil, demand.unmet("the source "+spec.Source.Volume, o.places)
		}
		demand.Places = slices.DeleteFunc(slices.Clone(demand.Places), func(p topology.Place) bool { return !o.places.Contain(p) })
	}
	return promise(spec.Class, demand)
}

// boundVolume returns a volume that has storage behind it, and so can be copied.
func (s *Store) boundVolume(ctx context.Context, id string) (Volume, *corev1.PersistentVolumeClaim, error) {
	volume, claim, err := s.withClaim(ctx, id)
	if err == nil && claim.Status.Phase != corev1.ClaimBound {
		err = fmt.Errorf("%w: volume %s gets its storage when it is first attached; start a pod that uses it", ErrPrecondition, id)
	}
	return volume, claim, err
}

func (s *Store) withClaim(ctx context.Context, id string) (Volume, *corev1.PersistentVolumeClaim, error) {
	volume, err := s.Get(ctx, id)
	if err != nil {
		return Volume{}, nil, err
	}
	claim, err := lookUp(ctx, s, id, &corev1.PersistentVolumeClaim{})
	if err == nil && claim == nil {
		err = noClaim(id)
	}
	return volume, claim, err
}

func noClaim(id string) error {
	return fmt.Errorf("%w: volume %s has no claim in the infra cluster", ErrPrecondition, id)
}
