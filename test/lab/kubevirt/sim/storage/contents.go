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
	_, err = os.Stat(d.Path(volume.Name))
	return d.Path(volume.Name), err
}

// Path returns the file of a volume or snapshot.
func (d *Driver) Path(handle string) string {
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

// Origin is a volume or snapshot that a new volume is copied from.
type Origin struct {
	Driver string
	Mode   *corev1.PersistentVolumeMode
	Size   int64

	handle string
}

// FindOrigin returns what is behind a claim's source.
func (d *Driver) FindOrigin(ctx context.Context, claim *corev1.PersistentVolumeClaim, source *corev1.TypedObjectReference) (Origin, error) {
	key := client.ObjectKey{Namespace: ptr.Deref(source.Namespace, claim.Namespace), Name: source.Name}
	if source.Kind == claimKind {
		volume, err := d.boundVolume(ctx, key)
		if err != nil {
			return Origin{}, err
		}
		return Origin{volume.Annotations[provisionedBy], volume.Spec.VolumeMode, volume.Spec.Capacity.Storage().Value(), volume.Name}, nil
	}
	var snapshot snapshotv1.VolumeSnapshot
	if err := d.Live.Get(ctx, key, &snapshot); err != nil {
		return Origin{}, err
	}
	if !ready(&snapshot) || snapshot.DeletionTimestamp != nil {
		return Origin{}, fmt.Errorf("snapshot %s is not Ready", key.Name)
	}
	var content snapshotv1.VolumeSnapshotContent
	if err := d.Live.Get(ctx, client.ObjectKey{Name: *snapshot.Status.BoundVolumeSnapshotContentName}, &content); err != nil {
		return Origin{}, err
	}
	return Origin{content.Spec.Driver, content.Spec.SourceVolumeMode, snapshot.Status.RestoreSize.Value(), snapshotHandle(&content)}, nil
}

// copySource fills the claim's file. CSI copies only within one driver and volume mode; CDI's own clones cross both.
func (d *Driver) copySource(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, source *corev1.TypedObjectReference) error {
	byCSI := claim.Spec.DataSourceRef != nil && claim.Spec.DataSourceRef.Kind == source.Kind
	if byCSI && backends[class.Provisioner].withoutCSI {
		return nil
	}
	from, err := d.FindOrigin(ctx, claim, source)
	if err != nil {
		return err
	}
	switch requested := claim.Spec.Resources.Requests.Storage().Value(); {
	case RoundUp(requested) < from.Size:
		return fmt.Errorf("requested volume size %d is less than the size %d of the source", requested, from.Size)
	case byCSI && from.Driver != class.Provisioner:
		return fmt.Errorf("the source is handled by CSI driver %s, not by %s", from.Driver, class.Provisioner)
	case byCSI && from.Mode != nil && *from.Mode != *claim.Spec.VolumeMode:
		return fmt.Errorf("the source's volume mode is %s, and %s was requested", *from.Mode, *claim.Spec.VolumeMode)
	}
	return d.copy(from.handle, volumeName(claim))
}

// allocate creates a volume's file if need be, and gives it the volume's capacity unless it is a disk image.
func (d *Driver) allocate(volume *corev1.PersistentVolume) error {
	size := volume.Spec.Capacity.Storage().Value()
	if d.BareImages && *volume.Spec.VolumeMode == corev1.PersistentVolumeFilesystem {
		size = 0
	}
	return grow(d.Path(volume.Name), os.O_CREATE, size)
}

// grow never shrinks a file.
func grow(path string, flags int, size int64) (err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|flags, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil || info.Size() >= size {
		return err
	}
	return file.Truncate(size)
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
