package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/safely"
)

// snapshotTimeout is how long a backend may fail at a snapshot, as a slow one does by timing out. Until it has passed,
// the tenant cannot delete the snapshot either.
const snapshotTimeout = time.Hour

// Snapshot is a tenant's snapshot.
type Snapshot struct {
	ID, Volume string
	// Size is that of the volume, as the tenant sees it.
	Size int64
	// Taken is zero until the snapshot is cut. It can be restored once it is Ready.
	Taken time.Time
	Ready bool

	origin  origin
	failure string
}

// SnapshotSpec describes a new snapshot.
type SnapshotSpec struct {
	ID, Volume string
	// Class returns the snapshot class for a volume of an infra class. An empty one leaves the choice to the infra cluster.
	Class  func(storageClass string) (string, error)
	Limits infrav1.StorageAmounts
}

// CreateSnapshot takes a snapshot, or finishes taking it. It returns once the volume's later writes cannot reach it.
func (s *Store) CreateSnapshot(ctx context.Context, spec SnapshotSpec) (Snapshot, error) {
	obj, err := lookUp(ctx, s, spec.ID, &snapshotv1.VolumeSnapshot{})
	if err == nil && obj == nil {
		obj, err = s.submitSnapshot(ctx, spec)
	}
	switch {
	case err != nil:
		return Snapshot{}, err
	case !s.OwnsSnapshot(obj):
		return Snapshot{}, fmt.Errorf("%w: %s", ErrExists, spec.ID)
	case obj.DeletionTimestamp != nil:
		return Snapshot{}, fmt.Errorf("%w: snapshot %s is being deleted", ErrBusy, spec.ID)
	case ptr.Deref(obj.Spec.Source.PersistentVolumeClaimName, "") != spec.Volume:
		return Snapshot{}, fmt.Errorf("%w: snapshot %s is of another volume", ErrExists, spec.ID)
	}

	snapshot, err := s.awaitSnapshot(ctx, obj, "be taken", func(s Snapshot) bool { return !s.Taken.IsZero() })
	if errors.Is(err, ErrPrecondition) {
		// The tenant learns no ID from a failure, and so would never delete this.
		if undone := s.DeleteSnapshot(ctx, spec.ID); undone != nil {
			return Snapshot{}, fmt.Errorf("%s; removing it failed too: %s", err.Error(), undone.Error())
		}
	}
	if err == nil && !snapshot.Ready && snapshot.failure != "" {
		err = fmt.Errorf("snapshot %s is not ready: %s", spec.ID, snapshot.failure)
	}
	return snapshot, err
}

func (s *Store) submitSnapshot(ctx context.Context, spec SnapshotSpec) (*snapshotv1.VolumeSnapshot, error) {
	volume, claim, err := s.boundVolume(ctx, spec.Volume)
	if err != nil {
		return nil, err
	}
	storageClass := ptr.Deref(claim.Spec.StorageClassName, "")
	class, err := spec.Class(storageClass)
	if err != nil {
		return nil, err
	}
	obj := &snapshotv1.VolumeSnapshot{ObjectMeta: s.meta(spec.ID)}
	obj.Spec.Source.PersistentVolumeClaimName = &claim.Name
	if class != "" {
		obj.Spec.VolumeSnapshotClassName = &class
	}
	record.Volume{Size: volume.Size, Class: storageClass, ClaimSize: extent(claim), Share: volume.Share, Layout: volume.Layout}.Write(obj)
	err = s.allotSnapshot(ctx, spec.Limits, storageClass, func() error { return refusal(s.conn.Client().Create(ctx, obj)) })
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w: the infra cluster does not serve VolumeSnapshots: %w", ErrPrecondition, err)
	}
	return obj, err
}

func (s *Store) readySnapshot(ctx context.Context, id string) (Snapshot, error) {
	obj, err := s.fetchSnapshot(ctx, id)
	if err != nil {
		return Snapshot{}, err
	}
	return s.awaitSnapshot(ctx, obj, "be ready", func(s Snapshot) bool { return s.Ready })
}

func (s *Store) awaitSnapshot(ctx context.Context, read *snapshotv1.VolumeSnapshot, goal string, reached func(Snapshot) bool) (Snapshot, error) {
	snapshot, err := snapshotOf(read)
	if err != nil || reached(snapshot) {
		return snapshot, err
	}
	err = s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		waitingFor := fmt.Sprintf("snapshot %s to %s", read.Name, goal)
		obj, err := infra.Snapshots().Confirm(ctx, read.Name)
		if err != nil || obj.UID != read.UID {
			return waitingFor, err
		}
		if snapshot, err = snapshotOf(obj); err != nil || reached(snapshot) {
			return "", err
		}
		switch {
		case snapshot.failure == "":
			return waitingFor, nil
		case obj.Status.BoundVolumeSnapshotContentName != nil && time.Since(read.CreationTimestamp.Time) < snapshotTimeout:
			// The backend has been asked and is asked again. Starting afresh would throw away what it has done.
			return "", fmt.Errorf("the infra cluster is still trying to take snapshot %s: %s", read.Name, snapshot.failure)
		}
		return "", fmt.Errorf("%w: snapshot %s failed in the infra cluster: %s", ErrPrecondition, read.Name, snapshot.failure)
	})
	return snapshot, err
}

// Snapshots returns the cluster's snapshots, sorted by ID. It asks the API server, so that it never lags behind a call
// that has returned.
func (s *Store) Snapshots(ctx context.Context) ([]Snapshot, error) {
	var all snapshotv1.VolumeSnapshotList
	if err := s.conn.Client().List(ctx, &all, client.InNamespace(s.conn.Namespace())); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var list []Snapshot
	for _, obj := range all.Items {
		if s.OwnsSnapshot(&obj) && obj.DeletionTimestamp == nil {
			snapshot, err := snapshotOf(&obj)
			if err != nil {
				return nil, err
			}
			list = append(list, snapshot)
		}
	}
	slices.SortFunc(list, func(a, b Snapshot) int { return strings.Compare(a.ID, b.ID) })
	return list, nil
}

// DeleteSnapshot deletes a snapshot. One that is not the cluster's counts as deleted.
func (s *Store) DeleteSnapshot(ctx context.Context, id string) error {
	err := untilNoConflict(func() error {
		obj, err := s.fetchSnapshot(ctx, id)
		if err != nil {
			return err
		}
		if err := s.requireNoCopies(ctx, Source{Snapshot: id}); err != nil {
			return err
		}
		return safely.Delete(ctx, s.conn.Client(), obj)
	})
	return ignoreNotFound(err)
}

func (s *Store) fetchSnapshot(ctx context.Context, id string) (*snapshotv1.VolumeSnapshot, error) {
	obj, err := lookUp(ctx, s, id, &snapshotv1.VolumeSnapshot{})
	if err == nil && (obj == nil || !s.OwnsSnapshot(obj) || obj.DeletionTimestamp != nil) {
		return nil, fmt.Errorf("snapshot %q: %w", id, ErrNotFound)
	}
	return obj, err
}

func snapshotOf(obj *snapshotv1.VolumeSnapshot) (Snapshot, error) {
	snapshot := Snapshot{ID: obj.Name, Volume: ptr.Deref(obj.Spec.Source.PersistentVolumeClaimName, "")}
	if status := obj.Status; status != nil {
		snapshot.Ready = ptr.Deref(status.ReadyToUse, false)
		if status.CreationTime != nil {
			snapshot.Taken = status.CreationTime.Time
		} else if snapshot.Ready {
			snapshot.Taken = obj.CreationTimestamp.Time
		}
		if status.RestoreSize != nil {
			snapshot.Size = status.RestoreSize.Value()
		}
		if status.Error != nil {
			snapshot.failure = ptr.Deref(status.Error.Message, "no reason given")
		}
	}
	snapshot.origin = origin{size: snapshot.Size, claimSize: snapshot.Size}
	recorded, err := record.ReadVolume(obj)
	if recorded != nil {
		// Some drivers give the size of what they stored, or none.
		snapshot.origin = origin{size: recorded.Size, claimSize: max(snapshot.Size, recorded.ClaimSize), class: recorded.Class, share: recorded.Share, layout: recorded.Layout}
		snapshot.Size = recorded.Size
	}
	return snapshot, err
}
