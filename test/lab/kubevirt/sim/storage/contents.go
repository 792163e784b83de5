package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	claimKind    = "PersistentVolumeClaim"
	snapshotKind = "VolumeSnapshot"
)

// File returns the sparse file that holds a bound claim's bytes.
func (d *Driver) File(ctx context.Context, claim client.ObjectKey) (string, error) {
	volume, err := d.boundVolume(ctx, claim)
	if err != nil {
		return "", err
	}
	_, err = os.Stat(d.path(volume.Name))
	return d.path(volume.Name), err
}

func (d *Driver) path(handle string) string {
	return filepath.Join(d.Dir, filepath.Base(handle)+".img")
}

func (d *Driver) boundVolume(ctx context.Context, key client.ObjectKey) (*corev1.PersistentVolume, error) {
	var claim corev1.PersistentVolumeClaim
	if err := d.Live.Get(ctx, key, &claim); err != nil {
		return nil, err
	}
	if claim.Status.Phase != corev1.ClaimBound {
		return nil, fmt.Errorf("the PVC %s is not yet bound to a PV", key)
	}
	var volume corev1.PersistentVolume
	return &volume, d.Live.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume)
}

// origin is a volume or snapshot that a new volume is copied from.
type origin struct {
	handle, driver string
	mode           *corev1.PersistentVolumeMode
	size           int64
}

func (d *Driver) findOrigin(ctx context.Context, kind string, key client.ObjectKey) (origin, error) {
	if kind == claimKind {
		volume, err := d.boundVolume(ctx, key)
		if err != nil {
			return origin{}, err
		}
		return origin{volume.Name, volume.Annotations[provisionedBy], volume.Spec.VolumeMode, volume.Spec.Capacity.Storage().Value()}, nil
	}
	var snapshot snapshotv1.VolumeSnapshot
	if err := d.Live.Get(ctx, key, &snapshot); err != nil {
		return origin{}, err
	}
	if !ready(&snapshot) || snapshot.DeletionTimestamp != nil {
		return origin{}, fmt.Errorf("snapshot %s is not Ready", key.Name)
	}
	var content snapshotv1.VolumeSnapshotContent
	if err := d.Live.Get(ctx, client.ObjectKey{Name: *snapshot.Status.BoundVolumeSnapshotContentName}, &content); err != nil {
		return origin{}, err
	}
	return origin{snapshotHandle(&content), content.Spec.Driver, content.Spec.SourceVolumeMode, snapshot.Status.RestoreSize.Value()}, nil
}

// copySource fills the claim's file. CSI copies only within one driver and volume mode; CDI's own clones cross both.
func (d *Driver) copySource(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, source *corev1.TypedObjectReference) error {
	from, err := d.findOrigin(ctx, source.Kind, client.ObjectKey{Namespace: ptr.Deref(source.Namespace, claim.Namespace), Name: source.Name})
	if err != nil {
		return err
	}
	byCSI := claim.Spec.DataSourceRef != nil && claim.Spec.DataSourceRef.Kind == source.Kind
	switch requested := claim.Spec.Resources.Requests.Storage().Value(); {
	case RoundUp(requested) < from.size:
		return fmt.Errorf("requested volume size %d is less than the size %d of the source", requested, from.size)
	case byCSI && from.driver != class.Provisioner:
		return fmt.Errorf("the source is handled by CSI driver %s, not by %s", from.driver, class.Provisioner)
	case byCSI && from.mode != nil && *from.mode != *claim.Spec.VolumeMode:
		return fmt.Errorf("the source's volume mode is %s, and %s was requested", *from.mode, *claim.Spec.VolumeMode)
	}
	return copySparse(d.path(from.handle), d.path(volumeName(claim)))
}

// grow creates the file if need be, and never shrinks it.
func grow(path string, size int64) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return file.Truncate(max(size, info.Size()))
}

// copySparse skips holes, as volumes of many GiB hold a few bytes each.
func copySparse(from, to string) (err error) {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()

	for end := int64(0); ; {
		start, err := source.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		if end, err = source.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if _, err := io.Copy(io.NewOffsetWriter(target, start), io.NewSectionReader(source, start, end-start)); err != nil {
			return err
		}
	}
	info, err := source.Stat()
	if err != nil {
		return err
	}
	return target.Truncate(info.Size())
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
