package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
)

// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=datavolumes,verbs=patch;delete
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch;patch;delete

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
		l         Listing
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
	if l.Users, err = disks.ListUsers(ctx, conn, dvs.Items); err != nil {
		return nil, fmt.Errorf("listing VMs: %w", err)
	}
	for i := range dvs.Items {
		l.add(volumeItem(&dvs.Items[i]))
	}
	for i := range snapshots.Items {
		l.add(snapshotItem(&snapshots.Items[i]))
	}
	return &l, nil
}

func (l *Listing) add(item *Item) {
	if item.GetDeletionTimestamp() == nil {
		l.Items = append(l.Items, item)
	}
}

// Of returns the owner's items.
func (l *Listing) Of(o Owner) []*Item {
	return slices.DeleteFunc(slices.Clone(l.Items), func(item *Item) bool { return !item.of(o) })
}

// VMs returns the names of the VMs that list an item.
func (l *Listing) VMs(item *Item) []string {
	if item.Snapshot {
		return nil
	}
	return l.ByClaim[client.ObjectKeyFromObject(item)]
}

// Dependents returns the tenants' snapshots of an item, and anybody's copies that have yet to be filled from it. Other
// snapshots do not count, as a backup tool's would keep every volume for ever.
func (l *Listing) Dependents(item *Item) []*Item {
	var dependents []*Item
	for _, other := range l.Items {
		if other.needs == item.is && other.GetNamespace() == item.GetNamespace() && (!other.Snapshot || other.ClusterID() != "") {
			dependents = append(dependents, other)
		}
	}
	return dependents
}
