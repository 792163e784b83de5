package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/usage"
)

// Usage returns what counts against the owner's limits among the items: its own, and those that a relocation is bringing.
func (o Owner) Usage(items []*Item) usage.Usage {
	used := usage.Usage{}
	for _, item := range items {
		switch arriving := item.Tenancy != nil && item.Tenancy.Move != nil && item.Tenancy.Move.To == o.ClusterID; {
		case item.GetDeletionTimestamp() != nil, !arriving && !item.of(o):
		case item.Snapshot:
			used.Add(item.Class, usage.Amount{Snapshots: 1})
		default:
			used.Add(item.Class, usage.Amount{Bytes: max(item.Made.Size, item.Made.Reserved), Volumes: 1})
		}
	}
	return used
}

// allotment is more storage for one volume.
type allotment struct {
	id, class string
	more      usage.Amount
	// take makes it count, and shown is true of the DataVolume from then on. giveBack undoes take.
	take, giveBack func() error
	shown          func(*cdiv1.DataVolume) bool
}

// allot takes an allotment if the limits have room. This process makes one at a time. The manager may be bringing a
// volume meanwhile: a watch that shows our write has shown every earlier one, so whoever wrote second steps back.
func (s *Store) allot(ctx context.Context, limits infrav1.StorageAmounts, a allotment) error {
	if usage.Unlimited(limits) {
		return a.take()
	}
	unlock, err := s.allotting.Lock(ctx, "volumes")
	if err != nil {
		return err
	}
	defer unlock()
	before, err := s.watchedItems(ctx)
	if err != nil {
		return err
	}
	if err := s.requireRoom(limits, before, a.class, a.more); err != nil {
		return err
	}
	if err := a.take(); err != nil {
		return err
	}
	// Whatever becomes of this call, the next must count what it took.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), watchTimeout)
	defer cancel()
	if err := s.awaitWatch(ctx, a.id, a.shown); err != nil {
		return err
	}
	after, err := s.watchedItems(ctx)
	if err != nil {
		return err
	}
	isSubject := func(item *Item) bool { return item.GetName() == a.id }
	after = append(slices.DeleteFunc(after, isSubject), slices.DeleteFunc(before, func(item *Item) bool { return !isSubject(item) })...)
	if err := s.requireRoom(limits, after, a.class, a.more); err != nil {
		return errors.Join(err, a.giveBack())
	}
	return nil
}

// watchTimeout bounds the wait for a watch to show a write.
const watchTimeout = 30 * time.Second

func (s *Store) watchedItems(ctx context.Context) (items []*Item, _ error) {
	all, err := s.dataVolumes(ctx)
	for _, dv := range all {
		items = append(items, volumeItem(dv))
	}
	return items, err
}

func (s *Store) requireRoom(limits infrav1.StorageAmounts, items []*Item, class string, more usage.Amount) error {
	if err := s.Usage(items).Admit(limits, usage.Usage{class: more}); err != nil {
		return fmt.Errorf("%w: %w", ErrLimit, err)
	}
	return nil
}

// allotSnapshot takes a snapshot if the limits have room. Only this process makes the tenant's snapshots.
func (s *Store) allotSnapshot(ctx context.Context, limits infrav1.StorageAmounts, class string, take func() error) error {
	if usage.Unlimited(limits) {
		return take()
	}
	unlock, err := s.allotting.Lock(ctx, "snapshots")
	if err != nil {
		return err
	}
	defer unlock()
	var all snapshotv1.VolumeSnapshotList
	if err := s.conn.Client().List(ctx, &all, client.InNamespace(s.conn.Namespace())); err != nil {
		return err
	}
	var items []*Item
	for i := range all.Items {
		items = append(items, snapshotItem(&all.Items[i]))
	}
	if err := s.requireRoom(limits, items, class, usage.Amount{Snapshots: 1}); err != nil {
		return err
	}
	return take()
}
