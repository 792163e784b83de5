package soak

import (
	"context"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
)

const mostSnapshots = 5

type snapshot struct {
	*snapshotv1.VolumeSnapshot
	tenant *tenant
	source *claim
	// handle is the name in the infra cluster, once the snapshot is ready.
	handle string
}

func (s *Soak) addSnapshot(ctx context.Context) (string, error) {
	// One at a time: of two that finish together, snapshot-controller may leave its finalizer on the claim.
	c := pick(s, those(s.claims, func(c *claim) bool { return c.written() && s.free(c) }))
	if c == nil || len(s.snapshots) >= mostSnapshots {
		return "", nil
	}
	taken := &snapshot{VolumeSnapshot: lab.Snapshot(s.newName("snapshot"), c.name), tenant: c.tenant, source: c}
	s.snapshots = append(s.snapshots, taken)
	return taken.Name + " of " + c.name, c.tenant.client.Create(ctx, taken.VolumeSnapshot)
}

func (s *Soak) deleteSnapshot(ctx context.Context) (string, error) {
	taken := pick(s, s.snapshots)
	if taken == nil {
		return "", nil
	}
	s.snapshots = those(s.snapshots, func(other *snapshot) bool { return other != taken })
	return taken.Name, taken.tenant.client.Delete(ctx, taken.VolumeSnapshot)
}

func (s *Soak) followSnapshots(ctx context.Context) error {
	for _, taken := range those(s.snapshots, func(taken *snapshot) bool { return taken.handle == "" }) {
		if err := taken.tenant.client.Get(ctx, client.ObjectKeyFromObject(taken), taken.VolumeSnapshot); err != nil {
			return err
		}
		if status := taken.Status; status != nil && ptr.Deref(status.ReadyToUse, false) {
			content := &snapshotv1.VolumeSnapshotContent{}
			if err := taken.tenant.client.Get(ctx, client.ObjectKey{Name: *status.BoundVolumeSnapshotContentName}, content); err != nil {
				return err
			}
			// After a lost reply the snapshotter may blank the status, until its next attempt.
			taken.handle = ptr.Deref(ptr.Deref(content.Status, snapshotv1.VolumeSnapshotContentStatus{}).SnapshotHandle, "")
		}
	}
	return nil
}
