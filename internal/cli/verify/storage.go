package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func (t *trial) provision(ctx context.Context) (string, error) {
	if t.volumesStay != nil {
		return "", t.volumesStay
	}
	class, err := t.tenant.Class(ctx, t.class.Name, t.of.Keys, t.of.Bridge.Overrides)
	if err != nil {
		return "", err
	}
	hosts, err := t.readHosts(ctx)
	if err != nil {
		return "", err
	}
	places, err := hosts.places(class.Places)
	if err != nil {
		return "", err
	}
	t.spec = volumes.Spec{
		ID: t.tenant.Name + "-volume", Size: t.of.Size.Value(), Class: class, Keys: t.of.Keys,
		Demand: volumes.Demand{Stated: len(places) > 0, Places: places},
	}
	if t.volume, err = t.tenant.Create(ctx, t.spec); err != nil {
		return "", err
	}
	claim, err := infracluster.Read(ctx, t.of.conn, func(infra *infracluster.Access) (*corev1.PersistentVolumeClaim, error) {
		return infra.Claims().Fetch(ctx, t.volume.ID)
	})
	if err != nil {
		return "", err
	}
	saw := fmt.Sprintf("%s, %s, %s", bytes(t.volume.Size), claim.Spec.AccessModes[0], ptr.Deref(claim.Spec.VolumeMode, corev1.PersistentVolumeFilesystem))
	if t.unbound = claim.Status.Phase != corev1.ClaimBound; t.unbound {
		saw += ", to be bound when it is attached"
	}
	return saw, nil
}

func (t *trial) attach(ctx context.Context) (string, error) {
	err := t.plug(ctx, t.volume)
	t.unbound = t.unbound && err != nil
	return "on the " + string(t.bus) + " bus", err
}

func (t *trial) plug(ctx context.Context, volume volumes.Volume) error {
	if !slices.Contains(t.attached, volume.ID) {
		t.attached = append(t.attached, volume.ID)
	}
	return t.tenant.Attach(ctx, t.tenant.Name, disks.Disk{Volume: volume.ID, Serial: volume.Serial(), Bus: kubevirtv1.DiskBus(t.bus)})
}

// expand also waits for the host's part, which for a tenant the node plugin does.
func (t *trial) expand(ctx context.Context) (string, error) {
	if !ptr.Deref(t.class.AllowVolumeExpansion, false) {
		return "", inapplicable("the class does not allow expansion")
	}
	size, err := t.tenant.Expand(ctx, t.volume.ID, 2*t.volume.Size, infrav1.StorageAmounts{})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("from %s to %s", bytes(t.volume.Size), bytes(size)), t.await(ctx, func(infra *infracluster.Access) error {
		state, err := t.running(ctx, infra)
		if err != nil {
			return err
		}
		for _, status := range state.VMI.Status.VolumeStatus {
			if info := status.PersistentVolumeClaimInfo; status.Name == t.volume.ID && info != nil && info.Capacity.Storage().Value() >= size {
				return t.of.growthUnseen
			}
		}
		claim, err := infra.Claims().Get(ctx, t.volume.ID)
		if err != nil {
			return err
		}
		said := []string{fmt.Sprintf("claim %s has %s", claim.Name, claim.Status.Capacity.Storage())}
		for _, condition := range claim.Status.Conditions {
			said = append(said, strings.TrimSuffix(fmt.Sprintf("%s: %s", condition.Type, condition.Message), ": "))
		}
		return waitFor("KubeVirt to report %s; %s", bytes(size), strings.Join(said, "; "))
	})
}

func (t *trial) snapshotID() string { return t.tenant.Name + "-snapshot" }

func (t *trial) snapshot(ctx context.Context) (string, error) {
	switch {
	case !t.of.snapshotsServed:
		return "", inapplicable("the infra cluster does not serve VolumeSnapshots")
	case t.snapshotClass == "":
		return "", inapplicable("no VolumeSnapshotClass has the driver " + t.class.Provisioner)
	case t.snapshotsStay != nil:
		return "", t.snapshotsStay
	}
	_, err := t.tenant.CreateSnapshot(ctx, volumes.SnapshotSpec{
		ID: t.snapshotID(), Volume: t.volume.ID, Class: func(string) (string, error) { return t.snapshotClass, nil },
	})
	if err != nil {
		return "", err
	}
	return "with snapshot class " + t.snapshotClass, t.await(ctx, func(infra *infracluster.Access) error {
		snapshot, err := infra.Snapshots().Confirm(ctx, t.snapshotID())
		switch {
		case err != nil, snapshot.Status != nil && ptr.Deref(snapshot.Status.ReadyToUse, false):
			return err
		case snapshot.Status != nil && snapshot.Status.Error != nil:
			return fmt.Errorf("snapshot %s is not ready: %s", snapshot.Name, ptr.Deref(snapshot.Status.Error.Message, "no reason given"))
		}
		return waitFor("snapshot %s to be ready", snapshot.Name)
	})
}

// restore also attaches the copy, as a class that binds late fills it only then.
func (t *trial) restore(ctx context.Context) (string, error) {
	spec := t.spec
	spec.ID, spec.Source = t.tenant.Name+"-restored", volumes.Source{Snapshot: t.snapshotID()}
	restored, err := t.tenant.Create(ctx, spec)
	if err != nil {
		return "", err
	}
	if where := restored.Where(); len(where) > 0 && len(where.Intersect(topology.Places{t.place})) == 0 {
		// A tenant's pod would follow it there.
		return fmt.Sprintf("%s, not attached, as the class put it in %s", bytes(restored.Size), where), nil
	}
	return bytes(restored.Size) + ", attached beside its source", t.plug(ctx, restored)
}

// detach takes a copy out first. If that is stuck, it holds up the volume.
func (t *trial) detach(ctx context.Context) (string, error) {
	for _, id := range slices.Backward(t.attached) {
		if err := t.tenant.Detach(ctx, id, t.tenant.Name); err != nil {
			return "", err
		}
	}
	return "", t.await(ctx, func(infra *infracluster.Access) error {
		_, err := t.running(ctx, infra)
		return err
	})
}

// share stops short of the mount, as Berth never connects to a guest.
func (t *trial) share(ctx context.Context) (string, error) {
	if !t.canShare {
		return "", inapplicable("the class has no NFS exports")
	}
	spec := t.spec
	spec.ID, spec.Shared, spec.Share = t.tenant.Name+"-shared", true, true
	if _, err := t.tenant.Create(ctx, spec); err != nil {
		return "", err
	}
	share, err := t.tenant.Mount(ctx, spec.ID, t.tenant.Name, false)
	if err != nil {
		return "", err
	}
	return "exported at " + share.String() + ", which the workers must be able to reach", t.tenant.Detach(ctx, spec.ID, t.tenant.Name)
}

func bytes(size int64) string { return resource.NewQuantity(size, resource.BinarySI).String() }
