// Package volumes keeps one tenant cluster's volumes and snapshots in the infra cluster. A volume is a DataVolume, whose
// name is the volume's ID. To a Store, whatever belongs to somebody else does not exist.
package volumes

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/keyed"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/safely"
)

const (
	// serialLength is all that a guest sees of a serial on the virtio bus.
	serialLength = 20
	// conflictAttempts outlasts the burst of writes that a new volume gets from CDI and the manager.
	conflictAttempts = 10
)

// Volume is a tenant's volume.
type Volume struct {
	ID string
	record.Volume
	// Class is the infra class. It is empty if CDI was left to choose.
	Class string
	// Shared is true of a volume that was made for several nodes at once.
	Shared bool
	Source Source
}

// Source is where a volume's first contents come from. At most one field is set.
type Source struct{ Volume, Snapshot string }

// Where returns the places in which the tenant may use the volume, or none if it was given no limit.
func (v Volume) Where() topology.Places { return topology.Stored(v.Places, v.Zones) }

// Serial returns the serial for a new PersistentVolume. An existing one keeps what it has.
func (v Volume) Serial() string { return digest(v.ID, serialLength) }

// Store holds the volumes and snapshots of one cluster.
type Store struct {
	Owner
	conn *infracluster.Connection
	plug *disks.Plugger
	// filesystems holds the offers whose volumes turned out to be disk images, which no readable StorageProfile had told.
	filesystems sync.Map
	allotting   keyed.Locks
}

// New returns the owner's store in the connection's namespace.
func New(conn *infracluster.Connection, owner Owner) (*Store, error) {
	if err := owner.validate(); err != nil {
		return nil, err
	}
	plug, err := disks.New(conn, owner.OwnsVM)
	return &Store{Owner: owner, conn: conn, plug: plug}, err
}

// Get returns a volume.
func (s *Store) Get(ctx context.Context, id string) (Volume, error) {
	dv, err := s.fetch(ctx, id)
	if err != nil {
		return Volume{}, err
	}
	return volumeOf(dv)
}

// List returns the cluster's volumes as watched, sorted by ID. What the store itself did is never missing from it.
func (s *Store) List(ctx context.Context) ([]Volume, error) {
	all, err := s.dataVolumes(ctx)
	if err != nil {
		return nil, err
	}
	var list []Volume
	for _, dv := range all {
		if s.OwnsVolume(dv) && dv.DeletionTimestamp == nil {
			volume, err := volumeOf(dv)
			if err != nil {
				return nil, err
			}
			list = append(list, volume)
		}
	}
	return list, nil
}

// CachedUsers returns the VMs that list each volume of the namespace.
func (s *Store) CachedUsers(ctx context.Context) (map[string][]disks.User, error) {
	return s.plug.CachedUsers(ctx)
}

// fetch asks the API server, because a volume may have changed hands a moment ago.
func (s *Store) fetch(ctx context.Context, id string) (*cdiv1.DataVolume, error) {
	dv, err := lookUp(ctx, s, id, &cdiv1.DataVolume{})
	if err == nil && (dv == nil || !s.OwnsVolume(dv) || dv.DeletionTimestamp != nil) {
		return nil, fmt.Errorf("volume %q: %w", id, ErrNotFound)
	}
	return dv, err
}

// amend changes the record of a volume, provided that it is still the cluster's.
func (s *Store) amend(ctx context.Context, id string, change func(*record.Volume)) (volume Volume, err error) {
	err = untilNoConflict(func() error {
		dv, err := s.fetch(ctx, id)
		if err != nil {
			return err
		}
		if volume, err = volumeOf(dv); err != nil {
			return err
		}
		change(&volume.Volume)
		return safely.Patch(ctx, s.conn.Client(), dv, func() { volume.Write(dv) })
	})
	return volume, err
}

// untilNoConflict repeats an attempt, which must read afresh, and returns the last one's error whatever that is.
func untilNoConflict(attempt func() error) (err error) {
	for range conflictAttempts {
		if err = attempt(); !apierrors.IsConflict(err) {
			break
		}
	}
	return err
}

func volumeOf(dv *cdiv1.DataVolume) (Volume, error) {
	volume := Volume{ID: dv.Name, Source: sourceOf(dv)}
	if storage := dv.Spec.Storage; storage != nil {
		volume.Size = storage.Resources.Requests.Storage().Value()
		volume.Class = ptr.Deref(storage.StorageClassName, "")
		volume.Shared = slices.Contains(storage.AccessModes, corev1.ReadWriteMany)
	} else if claim := dv.Spec.PVC; claim != nil {
		// Early kubevirt-csi made these, for one node only.
		volume.Size = claim.Resources.Requests.Storage().Value()
		volume.Class = ptr.Deref(claim.StorageClassName, "")
	}
	recorded, err := record.ReadVolume(dv)
	if volume.Share = isCozystackShare(dv); recorded != nil {
		// An earlier Berth may have expanded one of Cozystack's, and then recorded no kind.
		recorded.Share = recorded.Share || volume.Share
		volume.Volume = *recorded
	}
	if decided := dv.Annotations[infrav1.LayoutAnnotation]; decided != "" {
		volume.Layout = infrav1.ShareLayout(decided)
	}
	return volume, err
}

func sourceOf(dv *cdiv1.DataVolume) Source {
	switch from := dv.Spec.Source; {
	case dv.Spec.Storage != nil && dv.Spec.Storage.DataSourceRef != nil:
		return Source{Volume: dv.Spec.Storage.DataSourceRef.Name}
	case from != nil && from.PVC != nil:
		return Source{Volume: from.PVC.Name}
	case from != nil && from.Snapshot != nil:
		return Source{Snapshot: from.Snapshot.Name}
	}
	return Source{}
}

// lookUp asks the API server for an object that a tenant named, whoever owns it. It returns nil if there is none.
func lookUp[T client.Object](ctx context.Context, s *Store, id string, into T) (none T, err error) {
	if !validName(id) {
		return none, nil
	}
	if err := s.conn.Client().Get(ctx, client.ObjectKey{Namespace: s.conn.Namespace(), Name: id}, into); err != nil {
		return none, client.IgnoreNotFound(err)
	}
	return into, nil
}
