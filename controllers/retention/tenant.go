package retention

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/record"
)

// sighting is how the tenant holds one volume or snapshot. The zero value says that it does not.
type sighting struct {
	policy corev1.PersistentVolumeReclaimPolicy
	use    record.Use
	volume *corev1.PersistentVolume
	claim  *corev1.PersistentVolumeClaim
}

// view is what one read of the tenant showed, by the IDs of volumes and of snapshots. Its objects may be shared with the cache.
type view struct {
	volumes, snapshots map[string]sighting
	claims             map[types.UID]*corev1.PersistentVolumeClaim
}

func (v *view) of(item *volumes.Item) sighting {
	if item.Snapshot {
		return v.snapshots[item.GetName()]
	}
	return v.volumes[item.GetName()]
}

// look reads the tenant. It reads only the kinds that the items call for, and hands each to seen.
func look(ctx context.Context, tenant client.Reader, items []*volumes.Item, seen func(kind client.Object) error) (*view, error) {
	var (
		pvs      corev1.PersistentVolumeList
		claims   corev1.PersistentVolumeClaimList
		contents snapshotv1.VolumeSnapshotContentList
	)
	read := func(kind client.Object, into client.ObjectList) error {
		if err := tenant.List(ctx, into, client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("reading from the tenant: %w", err)
		}
		return seen(kind)
	}
	if slices.ContainsFunc(items, func(item *volumes.Item) bool { return item.Snapshot }) {
		// Without the kind there is no policy, and so the snapshots are kept.
		if err := read(&snapshotv1.VolumeSnapshotContent{}, &contents); client.IgnoreNotFound(err) != nil && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	if err := read(&corev1.PersistentVolumeClaim{}, &claims); err != nil {
		return nil, err
	}
	if err := read(&corev1.PersistentVolume{}, &pvs); err != nil {
		return nil, err
	}
	byUID := make(map[types.UID]*corev1.PersistentVolumeClaim, len(claims.Items))
	for i := range claims.Items {
		byUID[claims.Items[i].UID] = &claims.Items[i]
	}
	return &view{volumes: sightVolumes(pvs.Items, byUID), snapshots: sightSnapshots(contents.Items), claims: byUID}, nil
}

func sightVolumes(pvs []corev1.PersistentVolume, byUID map[types.UID]*corev1.PersistentVolumeClaim) map[string]sighting {
	all := map[string]sighting{}
	for i := range pvs {
		pv := &pvs[i]
		if record.Handle(pv) == "" {
			continue
		}
		last, next := all[pv.Spec.CSI.VolumeHandle], sighting{use: record.UseReleased, volume: pv}
		if ref := pv.Spec.ClaimRef; ref != nil && byUID[ref.UID] != nil {
			next.use, next.claim = record.UseBound, byUID[ref.UID]
		}
		// Of several PersistentVolumes for one volume, the choice must not depend on the order of the list.
		if last.volume != nil && cmp.Or(cmp.Compare(last.use, next.use), cmp.Compare(last.volume.Name, pv.Name)) < 0 {
			next = last
		}
		next.policy = safer(last.policy, pv.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete)
		all[pv.Spec.CSI.VolumeHandle] = next
	}
	return all
}

func sightSnapshots(contents []snapshotv1.VolumeSnapshotContent) map[string]sighting {
	all := map[string]sighting{}
	for i := range contents {
		content := &contents[i]
		handle := content.Spec.Source.SnapshotHandle
		if handle == nil && content.Status != nil {
			handle = content.Status.SnapshotHandle
		}
		if id := ptr.Deref(handle, ""); content.Spec.Driver == infrav1.CSIDriverName {
			all[id] = sighting{use: record.UseBound, policy: safer(all[id].policy, content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete)}
		}
	}
	return all
}

// safer says Delete only if every object that names a volume does.
func safer(soFar corev1.PersistentVolumeReclaimPolicy, deletes bool) corev1.PersistentVolumeReclaimPolicy {
	if deletes && soFar != corev1.PersistentVolumeReclaimRetain {
		return corev1.PersistentVolumeReclaimDelete
	}
	return corev1.PersistentVolumeReclaimRetain
}

// lookCached returns the tenant as watched, and wakes the bridge when that changes.
func (p *pass) lookCached(ctx context.Context, items []*volumes.Item) (*view, error) {
	tenant, err := p.Tenants.Connect(p.cluster)
	if tenants.Away(err) {
		return nil, fmt.Errorf("%w; until it does, deleting the Cluster keeps every volume", err)
	} else if err != nil {
		return nil, err
	}
	return look(ctx, tenant, items, func(kind client.Object) error { return tenant.Watch(kind) })
}

// lookLive asks the tenant's API server, also before it has answered a probe, as the manager may have only just started.
func (p *pass) lookLive(ctx context.Context, items []*volumes.Item) (*view, error) {
	tenant, err := p.Tenants.Live(ctx, client.ObjectKeyFromObject(p.cluster))
	if err != nil {
		return nil, err
	}
	return look(ctx, tenant, items, func(client.Object) error { return nil })
}
