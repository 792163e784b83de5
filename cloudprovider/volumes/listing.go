package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/claims"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/safely"
)

// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=datavolumes,verbs=patch;delete
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch;patch;delete

// Item is a DataVolume or a VolumeSnapshot, with what its records say.
type Item struct {
	client.Object
	Snapshot bool
	// Class is the infra class of a volume, or of the volume that a snapshot was taken of.
	Class string
	Made  record.Volume
	// Tenancy is nil if none was recorded yet.
	Tenancy *record.Tenancy
	// Unreadable says why the records cannot be believed. They must not be overwritten then, as a newer Berth may have written them.
	Unreadable error

	// is and needs name the item, and what its contents depend on.
	is, needs Source
}

func volumeItem(dv *cdiv1.DataVolume) *Item {
	volume, err := volumeOf(dv)
	item := &Item{Object: dv, Class: volume.Class, Made: volume.Volume, is: Source{Volume: dv.Name}}
	if !claims.Filled(dv) {
		item.needs = volume.Source
	}
	_, mountsErr := record.ReadMounts(dv)
	return item.withTenancy(cmp.Or(err, mountsErr))
}

func snapshotItem(obj *snapshotv1.VolumeSnapshot) *Item {
	snapshot, err := snapshotOf(obj)
	item := &Item{Object: obj, Snapshot: true, Class: snapshot.origin.class, Made: record.Volume{Size: snapshot.Size}, is: Source{Snapshot: obj.Name}}
	item.needs = Source{Volume: snapshot.Volume}
	return item.withTenancy(err)
}

func (i *Item) withTenancy(madeErr error) *Item {
	tenancy, err := record.ReadTenancy(i)
	i.Tenancy, i.Unreadable = tenancy, cmp.Or(madeErr, err)
	return i
}

// Source returns the name of what the item's contents still depend on, or "".
func (i *Item) Source() string { return cmp.Or(i.needs.Volume, i.needs.Snapshot) }

// NeverUsed is true of a volume that no VM has had, and that no PersistentVolume was seen for.
func (i *Item) NeverUsed() bool {
	return i.GetAnnotations()[infrav1.UnusedAnnotation] != "" && i.Unreadable == nil
}

// ClusterID returns the ID of the cluster that the item is bridged to, or "". What kubevirt-csi made has one only in its
// record.
func (i *Item) ClusterID() string {
	switch id, stamped := i.GetLabels()[infrav1.ClusterID]; {
	case slices.ContainsFunc(i.GetOwnerReferences(), partOfVM):
	case stamped && i.GetLabels()[infrav1.TenantStorageLabel] == "true":
		return id
	case !stamped && i.Tenancy != nil:
		return i.Tenancy.Cluster.ID
	}
	return ""
}

// of also goes by the record, so that a cluster does not inherit its predecessor's volumes through kubevirt-csi's labels.
func (i *Item) of(o Owner) bool {
	if _, stamped := i.GetLabels()[infrav1.ClusterID]; !stamped && i.Tenancy != nil && i.Tenancy.Cluster.ID != o.ClusterID {
		return false
	}
	if i.Snapshot {
		return o.OwnsSnapshot(i)
	}
	return o.OwnsVolume(i)
}

// Record stores a tenancy as the package's Record does, and brings the item up to date.
func (i *Item) Record(ctx context.Context, conn *infracluster.Connection, tenancy record.Tenancy) error {
	written, err := Record(ctx, conn, i.Object, tenancy)
	if err == nil {
		i.Object, i.Tenancy = written, &tenancy
	}
	return err
}

// Finish clears the provisional mark of a volume that the tenant has after all, with the places that it was given. It does
// nothing to one that is not ready for a VM, and conflicts with any write since the item was read.
func (i *Item) Finish(ctx context.Context, conn *infracluster.Connection, places topology.Places) error {
	read, isVolume := i.Object.(*cdiv1.DataVolume)
	if !isVolume || !i.Made.Provisional || !claims.Filled(read) && !awaitsConsumer(read) {
		return nil
	}
	dv, made := read.DeepCopy(), i.Made
	made.Provisional, made.Open = false, len(places) == 0 && awaitsConsumer(read)
	made.Places, made.Zones = places.Store()
	made.Write(dv)
	if err := conn.Client().Patch(ctx, dv, client.MergeFromWithOptions(read, client.MergeFromWithOptimisticLock{})); err != nil {
		return fmt.Errorf("finishing volume %s: %w", dv.Name, err)
	}
	i.Object, i.Made = dv, made
	return nil
}

// Delete deletes the item and its data. It conflicts with any write since the item was read, which may have given it to another cluster.
func (i *Item) Delete(ctx context.Context, conn *infracluster.Connection) error {
	return safely.Delete(ctx, conn.Client(), i.Object)
}

// Watched returns the owner's volumes and snapshots as watched. Their objects are shared with the cache.
func (o Owner) Watched(ctx context.Context, infra *infracluster.Access) ([]*Item, error) {
	selectors := []labels.Selector{labels.SelectorFromValidatedSet(labels.Set{infrav1.ClusterID: o.ClusterID, infrav1.TenantStorageLabel: "true"})}
	if len(o.LegacyLabels) > 0 {
		unstamped, err := labels.NewRequirement(infrav1.ClusterID, "!", nil)
		if err != nil {
			return nil, err
		}
		selectors = append(selectors, labels.SelectorFromValidatedSet(o.LegacyLabels).Add(*unstamped))
	}
	var all Listing
	for _, selector := range selectors {
		dvs, err := infra.DataVolumes().List(ctx, selector)
		if err != nil {
			return nil, err
		}
		snapshots, err := infra.Snapshots().List(ctx, selector)
		if err != nil && !errors.Is(err, infracluster.ErrKindNotInstalled) {
			return nil, err
		}
		for _, dv := range dvs {
			all.add(volumeItem(dv))
		}
		for _, snapshot := range snapshots {
			all.add(snapshotItem(snapshot))
		}
	}
	return all.Of(o), nil
}

// WatchedVolume is Watched for one volume. It returns nil for any that is not the owner's.
func (o Owner) WatchedVolume(ctx context.Context, infra *infracluster.Access, id string) (*Item, error) {
	dv, err := infracluster.OrNil(infra.DataVolumes().Peek(ctx, id))
	if dv == nil || dv.DeletionTimestamp != nil {
		return nil, err
	}
	if item := volumeItem(dv); item.of(o) {
		return item, nil
	}
	return nil, nil
}

// Listing is a namespace as its API server tells it, for decisions that cannot be undone.
type Listing struct {
	disks.Users
	// Items leaves out what is being deleted.
	Items []*Item
}

// List reads the connection's namespace, or every namespace if it has none.
func List(ctx context.Context, conn *infracluster.Connection) (*Listing, error) {
	var (
		s         Listing
		dvs       cdiv1.DataVolumeList
		snapshots snapshotv1.VolumeSnapshotList
	)
	err := conn.Client().List(ctx, &dvs, client.InNamespace(conn.Namespace()))
	if err != nil {
		return nil, fmt.Errorf("listing DataVolumes: %w", err)
	}
	if err := conn.Client().List(ctx, &snapshots, client.InNamespace(conn.Namespace())); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("listing VolumeSnapshots: %w", err)
	}
	if s.Users, err = disks.ListUsers(ctx, conn, dvs.Items); err != nil {
		return nil, fmt.Errorf("listing VMs: %w", err)
	}
	for i := range dvs.Items {
		s.add(volumeItem(&dvs.Items[i]))
	}
	for i := range snapshots.Items {
		s.add(snapshotItem(&snapshots.Items[i]))
	}
	return &s, nil
}

func (s *Listing) add(item *Item) {
	if item.GetDeletionTimestamp() == nil {
		s.Items = append(s.Items, item)
	}
}

// Of returns the owner's items.
func (s *Listing) Of(o Owner) []*Item {
	return slices.DeleteFunc(slices.Clone(s.Items), func(item *Item) bool { return !item.of(o) })
}

// VMs returns the names of the VMs that list an item.
func (s *Listing) VMs(item *Item) []string {
	if item.Snapshot {
		return nil
	}
	return s.ByClaim[client.ObjectKeyFromObject(item)]
}

// Dependents returns the tenants' snapshots of an item, and anybody's copies that have yet to be filled from it. Other
// snapshots do not count, as a backup tool's would keep every volume for ever.
func (s *Listing) Dependents(item *Item) []*Item {
	var dependents []*Item
	for _, other := range s.Items {
		if other.needs == item.is && other.GetNamespace() == item.GetNamespace() && (!other.Snapshot || other.ClusterID() != "") {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
