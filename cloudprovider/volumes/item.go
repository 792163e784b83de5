package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/claims"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/safely"
)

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

// of reports whether the item is the owner's. It also goes by the record, so that a cluster does not inherit its
// predecessor's volumes through kubevirt-csi's labels.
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
	if err := safely.Patch(ctx, conn.Client(), dv, func() { made.Write(dv) }); err != nil {
		return fmt.Errorf("finishing volume %s: %w", dv.Name, err)
	}
	i.Object, i.Made = dv, made
	return nil
}

// Delete deletes the item and its data. It conflicts with any write since the item was read, which may have given it to another cluster.
func (i *Item) Delete(ctx context.Context, conn *infracluster.Connection) error {
	return safely.Delete(ctx, conn.Client(), i.Object)
}
