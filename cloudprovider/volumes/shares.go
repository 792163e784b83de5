package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/internal/safely"
)

// bindImmediately has CDI stand in for the consumer that a shared filesystem never gets in the infra cluster.
const bindImmediately = "cdi.kubevirt.io/storage.bind.immediate.requested"

// errNoClone is also for a class that binds late: a driver's clone would wait for a consumer, and CDI provides none.
var errNoClone = fmt.Errorf("%w: the storage driver cannot clone this shared filesystem; restore a snapshot of it, or copy its files with a pod", ErrInvalid)

// Share is what a worker needs to mount a shared filesystem.
type Share struct {
	backend.Export
	// Options are the mount options of the infra cluster's PersistentVolume.
	Options []string
	// Layout is empty if only the files can tell.
	Layout infrav1.ShareLayout
}

// isCozystackShare recognises a shared filesystem without a record. A disk of kubevirt-csi's can be on a ReadWriteMany
// Filesystem claim too, but never asks to be bound at once.
func isCozystackShare(dv *cdiv1.DataVolume) bool {
	storage := dv.Spec.Storage
	return storage != nil && isFilesystem(storage.VolumeMode) && slices.Contains(storage.AccessModes, corev1.ReadWriteMany) && metav1.HasAnnotation(dv.ObjectMeta, bindImmediately)
}

// IsShare reports whether a volume is a shared filesystem, which never changes.
func (s *Store) IsShare(ctx context.Context, id string) (bool, error) {
	dv, err := s.watched(ctx, id)
	if err != nil {
		return false, err
	}
	volume, err := volumeOf(dv)
	return volume.Share, err
}

// Mount records that one of the cluster's VMs uses a shared filesystem, and then tells where that is.
func (s *Store) Mount(ctx context.Context, id, vm string, readOnly bool) (share Share, err error) {
	if err := s.requireOwnVM(ctx, vm); err != nil {
		return share, err
	}
	volume, claim, err := s.withClaim(ctx, id)
	switch {
	case err != nil:
		return share, err
	case volume.Provisional:
		return share, fmt.Errorf("%w: volume %s is still being made", ErrPrecondition, id)
	case !slices.Contains([]infrav1.ShareLayout{"", infrav1.LayoutRoot, infrav1.LayoutData}, volume.Layout):
		return share, fmt.Errorf("%w: the annotation %s of DataVolume %s is %q; have the operator make it Root or Data", ErrPrecondition, infrav1.LayoutAnnotation, id, volume.Layout)
	}
	if share, err = s.shareOf(ctx, claim); err != nil {
		return share, err
	}
	share.Layout = volume.Layout
	return share, untilNoConflict(func() error {
		dv, err := s.fetch(ctx, id)
		if err != nil {
			return err
		}
		mounts, err := record.ReadMounts(dv)
		if err != nil {
			return err
		}
		mount := record.Mount{VM: vm, Cluster: s.ClusterID, ReadOnly: readOnly}
		if slices.Contains(mounts.By, record.Mount{VM: vm, Cluster: s.ClusterID, ReadOnly: !readOnly}) {
			return fmt.Errorf("%w: VM %s has %s with read-only %t", disks.ErrMismatch, vm, id, !readOnly)
		}
		if mounts.Export = share.String(); !slices.Contains(mounts.By, mount) {
			mounts.By = append(mounts.By, mount)
		}
		if err := s.saveMounts(ctx, dv, mounts); err != nil {
			return err
		}
		return s.markUsed(ctx, dv)
	})
}

// unmount goes by the record's own cluster IDs, so that a cluster can still let go of a volume that it has lost.
func (s *Store) unmount(ctx context.Context, id, vm string) error {
	return untilNoConflict(func() error {
		dv, err := lookUp(ctx, s, id, &cdiv1.DataVolume{})
		if dv == nil {
			return err
		}
		mounts, err := record.ReadMounts(dv)
		if err != nil {
			return err
		}
		var kept []record.Mount
		for _, mount := range mounts.By {
			if mount.Cluster != s.ClusterID || cmp.Or(vm, mount.VM) != mount.VM {
				kept = append(kept, mount)
			} else if err := s.plug.RequireInReach(ctx, mount.VM); err != nil {
				return err
			}
		}
		mounts.By = kept
		return client.IgnoreNotFound(s.saveMounts(ctx, dv, mounts))
	})
}

func (s *Store) saveMounts(ctx context.Context, dv *cdiv1.DataVolume, mounts record.Mounts) error {
	if err := safely.Patch(ctx, s.conn.Client(), dv, func() { mounts.Write(dv) }); err != nil {
		return err
	}
	// A listing that lagged behind would have the attacher undo this.
	want := dv.Annotations[infrav1.MountsAnnotation]
	return s.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		seen, err := infracluster.OrNil(infra.DataVolumes().Peek(ctx, dv.Name))
		if err != nil || seen == nil || seen.Annotations[infrav1.MountsAnnotation] == want {
			return err == nil, err
		}
		order, err := resourceversion.CompareResourceVersion(seen.ResourceVersion, dv.ResourceVersion)
		return order >= 0, err
	})
}

func (s *Store) requireOwnVM(ctx context.Context, name string) error {
	vm, err := lookUp(ctx, s, name, &kubevirtv1.VirtualMachine{})
	if err == nil && (vm == nil || !s.OwnsVM(vm)) {
		return fmt.Errorf("%w: %q", disks.ErrNoVM, name)
	}
	return err
}

// fit refuses a source that would give another result than its contents. A copy by CDI would not keep the owners of files.
func (o origin) fit(spec Spec) error {
	switch {
	case o.share && !spec.Share:
		return fmt.Errorf("%w: the source is a shared filesystem; ask for ReadWriteMany or ReadOnlyMany", ErrInvalid)
	case !spec.Share || spec.Source == Source{}:
		return nil
	case !o.share:
		return fmt.Errorf("%w: the source is a disk, which cannot become a shared filesystem; copy its files with a pod", ErrInvalid)
	case cmp.Or(o.class, spec.Class.Name) != spec.Class.Name:
		return fmt.Errorf("%w: a shared filesystem is copied only within its infra class, which is %s", ErrInvalid, o.class)
	case spec.Source.Volume != "" && (!o.byDriver() || spec.Class.bindsLate):
		return errNoClone
	}
	return nil
}

// unrecordedOrigin returns the origin of a snapshot that Berth did not take. Its volume tells whether it is of a shared
// filesystem. If that volume is gone, the request has to be believed.
func (s *Store) unrecordedOrigin(ctx context.Context, snapshot Snapshot, spec Spec) (origin, error) {
	from := snapshot.origin
	source, err := s.Get(ctx, snapshot.Volume)
	if errors.Is(err, ErrNotFound) {
		source.Share, err = spec.Share, nil
	}
	from.share, from.layout = source.Share, source.Layout
	return from, err
}
