package volumes

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/rules/usage"
)

// Spec describes a new volume.
type Spec struct {
	ID string
	// Size is the least that will do, and Limit the most, or 0.
	Size, Limit int64
	Class       Class
	// Shared asks for a volume for several nodes at once, and Share for one that is a filesystem.
	Shared, Share bool
	Source        Source
	Demand        Demand
	Keys          topology.Keys
	Limits        infrav1.StorageAmounts
	// Filesystem says that the tenant is going to mount the volume.
	Filesystem bool
	// Withdrawn says that the tenant's claim is gone, and the tenant asks only to learn what became of the volume.
	Withdrawn bool
}

var errWithdrawn = fmt.Errorf("%w: the claim that the volume was for has been deleted", ErrPrecondition)

// Create makes a volume, or finishes making it. It returns once the volume can be attached, which for a late-binding
// class is before it is bound.
func (s *Store) Create(ctx context.Context, spec Spec) (Volume, error) {
	volume, err := s.create(ctx, spec)
	if !errors.Is(err, errNoMargin) {
		return volume, err
	}
	// CDI sizes an image only once, so the volume is made anew.
	s.filesystems.Store(offer{spec.Class.Name, spec.Shared}, true)
	if err := s.Delete(ctx, spec.ID); err != nil {
		return Volume{}, err
	}
	if err := s.awaitNoClaim(ctx, spec.ID); err != nil {
		return Volume{}, err
	}
	return s.create(ctx, spec)
}

func (s *Store) create(ctx context.Context, spec Spec) (Volume, error) {
	dv, err := lookUp(ctx, s, spec.ID, &cdiv1.DataVolume{})
	if err == nil && dv == nil {
		dv, err = s.submit(ctx, spec)
	}
	if err != nil {
		return Volume{}, err
	}
	volume, err := s.match(dv, spec)
	if _, recorded := dv.Annotations[infrav1.VolumeAnnotation]; err != nil || recorded && !volume.Provisional {
		return volume, err
	}
	if spec.Withdrawn && volume.Provisional {
		return Volume{}, s.abandon(ctx, volume, errWithdrawn)
	}

	claim, err := s.awaitClaim(ctx, dv, volume.Provisional)
	if err != nil {
		return Volume{}, s.abandon(ctx, volume, err)
	}
	if spec.Share {
		// The volume stays, or the provisioner's retries would make and delete it for ever.
		if _, err := s.shareOf(ctx, claim); err != nil {
			return Volume{}, fmt.Errorf("finding the volume's NFS export: %w", err)
		}
		return s.amend(ctx, spec.ID, func(r *record.Volume) { r.Provisional, r.Anywhere = false, true })
	}
	places, open, err := s.placesFor(ctx, claim, spec)
	if err != nil {
		return Volume{}, s.abandon(ctx, volume, err)
	}
	return s.amend(ctx, spec.ID, func(r *record.Volume) {
		r.Provisional, r.Open = false, open
		r.Places, r.Zones = places.Store()
		r.Anywhere = len(places) == 0 && spec.Class.Kind == infrav1.ReachAnywhere
	})
}

// match returns the volume, if it is what the spec describes.
func (s *Store) match(dv *cdiv1.DataVolume, spec Spec) (Volume, error) {
	if !s.OwnsVolume(dv) {
		return Volume{}, fmt.Errorf("%w: %s", ErrExists, spec.ID)
	}
	if dv.DeletionTimestamp != nil {
		return Volume{}, fmt.Errorf("%w: volume %s is being deleted", ErrBusy, spec.ID)
	}
	volume, err := volumeOf(dv)
	var differs string
	switch {
	case err != nil:
		return Volume{}, err
	case volume.Size < spec.Size || spec.Limit > 0 && volume.Size > spec.Limit:
		differs = "size"
	case volume.Class != spec.Class.Name:
		differs = "class"
	case volume.Shared != spec.Shared, volume.Share != spec.Share:
		differs = "access mode"
	case volume.Source != spec.Source:
		differs = "source"
	case len(volume.Where()) > 0 && spec.Demand.Stated && spec.Demand.among(volume.Where()) == nil:
		differs = "zone"
	default:
		return volume, nil
	}
	return Volume{}, fmt.Errorf("%w: volume %s exists with another %s", ErrExists, spec.ID, differs)
}

func (s *Store) submit(ctx context.Context, spec Spec) (*cdiv1.DataVolume, error) {
	if spec.Withdrawn {
		return nil, errWithdrawn
	}
	from, err := s.origin(ctx, spec)
	if err == nil {
		err = from.fit(spec)
	}
	if err != nil {
		return nil, err
	}
	size := max(spec.Size, from.size)
	if spec.Limit > 0 && size > spec.Limit {
		return nil, fmt.Errorf("%w: the source has %d bytes, and the limit is %d", ErrSize, size, spec.Limit)
	}
	if spec.Demand.Stated && !spec.Share {
		if _, err := from.promise(spec); err != nil {
			return nil, err
		}
	}
	if err := s.requireNoClaim(ctx, spec.ID); err != nil {
		return nil, err
	}

	dv, err := s.render(ctx, spec, from)
	if err != nil {
		return nil, err
	}
	made := record.Volume{Size: size, Provisional: true, Share: spec.Share, Layout: from.layout}
	if blank := (spec.Source == Source{}); blank && spec.Share {
		made.Layout = infrav1.LayoutData
	} else {
		made.Fresh = blank && spec.Filesystem
	}
	if size > from.size && !spec.Share {
		made.Assured = size
	}
	made.Write(dv)
	return dv, s.allot(ctx, spec.Limits, allotment{
		id: spec.ID, class: spec.Class.Name, more: usage.Amount{Bytes: size, Volumes: 1},
		take: func() error {
			if dv.Spec.Source != nil && dv.Spec.Source.PVC != nil {
				return s.submitCopy(ctx, dv, spec.Source.Volume)
			}
			return refusal(s.conn.Client().Create(ctx, dv))
		},
		shown:    func(seen *cdiv1.DataVolume) bool { return seen.UID == dv.UID },
		giveBack: func() error { return s.Delete(ctx, spec.ID) },
	})
}

// requireNoClaim keeps a new DataVolume from adopting a claim that somebody else left under its name.
func (s *Store) requireNoClaim(ctx context.Context, id string) error {
	claim, err := lookUp(ctx, s, id, &corev1.PersistentVolumeClaim{})
	switch {
	case claim == nil:
		return err
	case s.OwnsVolume(claim):
		return fmt.Errorf("%w: the claim of an earlier volume %s is not gone yet", ErrBusy, id)
	}
	return fmt.Errorf("%w: %s", ErrExists, id)
}

// placesFor returns the places in which the tenant may use a new volume, or leaves that open.
func (s *Store) placesFor(ctx context.Context, claim *corev1.PersistentVolumeClaim, spec Spec) (places topology.Places, open bool, err error) {
	at, err := s.locate(ctx, claim, spec.Keys)
	if err == nil && spec.Class.vague() {
		open, err = s.leaveOpen(ctx, spec.Class, claim, at)
	}
	if err != nil {
		return nil, false, err
	}
	if at.bound {
		places, err = tenantPlaces(spec.Class, at, spec.Demand)
		return places, false, err
	}
	from, err := s.origin(ctx, spec)
	if err != nil {
		return nil, false, err
	}
	if open && len(from.places) == 0 {
		return nil, true, nil
	}
	places, err = from.promise(spec)
	return places, false, err
}

// abandon deletes a volume that has failed for good, as the tenant never learns its ID and so would never delete it.
func (s *Store) abandon(ctx context.Context, volume Volume, cause error) error {
	if final(cause) && volume.Provisional {
		if err := s.Delete(ctx, volume.ID); err != nil {
			// Neither error is wrapped: the failure must not pass for final, so that the tenant asks again.
			return fmt.Errorf("%s; removing the unfinished volume failed too: %s", cause.Error(), err.Error())
		}
	}
	return cause
}
