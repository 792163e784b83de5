package volumes

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/capi-berth/berth/internal/topology"
)

// origin is what a source demands of a volume that is made from it. A blank volume has the zero value.
type origin struct {
	// size is as the tenant sees it. claimSize includes overhead, and the infra cluster copies into nothing smaller.
	size, claimSize int64
	mode            *corev1.PersistentVolumeMode
	zones           []string
}

func (s *Store) origin(ctx context.Context, source Source, keys topology.Keys) (origin, error) {
	switch {
	case source.Volume != "":
		volume, claim, err := s.boundVolume(ctx, source.Volume)
		if err != nil {
			return origin{}, err
		}
		from := origin{size: volume.Size, claimSize: claim.Spec.Resources.Requests.Storage().Value(), mode: claim.Spec.VolumeMode, zones: volume.Zones}
		at, err := s.locate(ctx, claim, keys)
		if len(at.zones) > 0 && !at.byHost && !at.everyZone {
			from.zones = at.zones
		}
		return from, err
	case source.Snapshot != "":
		snapshot, err := s.readySnapshot(ctx, source.Snapshot)
		return origin{size: snapshot.Size, claimSize: snapshot.restoreSize}, err
	}
	return origin{}, nil
}

// promise keeps a clone in its source's zones, as storage drivers do not clone across them.
func (o origin) promise(spec Spec) ([]string, error) {
	demand := spec.Demand
	if len(o.zones) > 0 && demand.Stated {
		if demand.among(o.zones) == "" {
			return nil, demand.unmet("the source "+spec.Source.Volume, o.zones)
		}
		demand.Zones = slices.DeleteFunc(slices.Clone(demand.Zones), func(zone string) bool { return !slices.Contains(o.zones, zone) })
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
