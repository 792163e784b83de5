package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

const (
	snapshotFinalizer = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
	contentFinalizer  = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	// capacityAnnotation holds the source's capacity, which the file of a disk image does not tell.
	capacityAnnotation = "lab.berth.invalid/capacity"
)

// FailSnapshots makes the backend fail to cut snapshots of a claim, until the returned function is called.
func (d *Driver) FailSnapshots(claim client.ObjectKey, message string) (mend func()) {
	d.snapshotFailures.Store(claim, message)
	return func() { d.snapshotFailures.Delete(claim) }
}

func ready(snapshot *snapshotv1.VolumeSnapshot) bool {
	return snapshot.Status != nil && ptr.Deref(snapshot.Status.ReadyToUse, false)
}

func contentName(snapshot *snapshotv1.VolumeSnapshot) string {
	return ptr.Deref(snapshot.Spec.Source.VolumeSnapshotContentName, "snapcontent-"+string(snapshot.UID))
}

func snapshotHandle(content *snapshotv1.VolumeSnapshotContent) string {
	return ptr.Deref(content.Spec.Source.SnapshotHandle, "snapshot-"+string(content.Spec.VolumeSnapshotRef.UID))
}

func (d *Driver) reconcileSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	if snapshot.DeletionTimestamp != nil {
		return d.deleteSnapshot(ctx, snapshot)
	}
	if ready(snapshot) {
		return nil
	}
	if err := loop.Hold(ctx, d.Client, snapshot, snapshotFinalizer); err != nil {
		return err
	}
	status := &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(false)}
	content, failure := d.bindSnapshot(ctx, snapshot)
	if failure == nil {
		status.BoundVolumeSnapshotContentName = &content.Name
		failure = d.cutSnapshot(ctx, snapshot, content, status)
	}
	if failure != nil {
		status.Error = &snapshotv1.VolumeSnapshotError{Message: new("Failed to create snapshot content with error " + failure.Error())}
	}
	before := snapshot.DeepCopy()
	snapshot.Status = status
	return errors.Join(failure, loop.SaveStatus(ctx, d.Client, before, snapshot))
}

func (d *Driver) bindSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) (*snapshotv1.VolumeSnapshotContent, error) {
	content, err := loop.Find[snapshotv1.VolumeSnapshotContent](ctx, d.Live, "", contentName(snapshot))
	if err == nil && content == nil {
		content, err = d.createContent(ctx, snapshot)
	}
	if err != nil {
		return nil, err
	}
	if ref := content.Spec.VolumeSnapshotRef; ref.Namespace != snapshot.Namespace || ref.Name != snapshot.Name {
		return nil, fmt.Errorf("VolumeSnapshotContent %s is bound to a different snapshot", content.Name)
	}
	return content, nil
}

// cutSnapshot fills in the status once the content has its bytes.
func (d *Driver) cutSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, content *snapshotv1.VolumeSnapshotContent,
	status *snapshotv1.VolumeSnapshotStatus,
) error {
	path := d.Path(snapshotHandle(content))
	if volume := content.Spec.Source.VolumeHandle; volume != nil && content.Status == nil {
		claim := client.ObjectKey{Namespace: snapshot.Namespace, Name: ptr.Deref(snapshot.Spec.Source.PersistentVolumeClaimName, "")}
		if message, failing := d.snapshotFailures.Load(claim); failing {
			return fmt.Errorf("rpc error: code = DeadlineExceeded desc = %s", message)
		}
		if err := d.copy(*volume, snapshotHandle(content)); err != nil {
			return err
		}
	}
	file, err := os.Stat(path)
	if err != nil {
		return err
	}
	// A content that was made by hand has only its file to go by.
	size, err := resource.ParseQuantity(cmp.Or(content.Annotations[capacityAnnotation], strconv.FormatInt(file.Size(), 10)))
	if err != nil {
		return err
	}
	before := content.DeepCopy()
	content.Status = &snapshotv1.VolumeSnapshotContentStatus{
		SnapshotHandle: new(snapshotHandle(content)),
		CreationTime:   new(file.ModTime().UnixNano()),
		RestoreSize:    new(size.Value()),
		ReadyToUse:     new(true),
	}
	if err := loop.SaveStatus(ctx, d.Client, before, content); err != nil {
		return err
	}
	status.CreationTime, status.RestoreSize, status.ReadyToUse = new(metav1.NewTime(file.ModTime())), &size, new(true)
	return nil
}

func (d *Driver) createContent(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) (*snapshotv1.VolumeSnapshotContent, error) {
	claim := snapshot.Spec.Source.PersistentVolumeClaimName
	if claim == nil {
		return nil, fmt.Errorf("VolumeSnapshotContent %s is missing", contentName(snapshot))
	}
	volume, err := d.boundVolume(ctx, client.ObjectKey{Namespace: snapshot.Namespace, Name: *claim})
	if err != nil {
		return nil, err
	}
	class, err := d.snapshotClass(ctx, snapshot, volume.Annotations[provisionedBy])
	if err != nil {
		return nil, err
	}
	before := snapshot.DeepCopy()
	snapshot.Spec.VolumeSnapshotClassName = &class.Name
	if err := loop.Save(ctx, d.Client, before, snapshot); err != nil {
		return nil, err
	}
	content := &snapshotv1.VolumeSnapshotContent{
		ObjectMeta: metav1.ObjectMeta{
			Name: contentName(snapshot), Finalizers: []string{contentFinalizer},
			Annotations: map[string]string{capacityAnnotation: volume.Spec.Capacity.Storage().String()},
		},
		Spec: snapshotv1.VolumeSnapshotContentSpec{
			VolumeSnapshotRef:       corev1.ObjectReference{Kind: snapshotKind, Namespace: snapshot.Namespace, Name: snapshot.Name, UID: snapshot.UID},
			VolumeSnapshotClassName: &class.Name,
			DeletionPolicy:          class.DeletionPolicy,
			Driver:                  class.Driver,
			Source:                  snapshotv1.VolumeSnapshotContentSource{VolumeHandle: &volume.Name},
			SourceVolumeMode:        volume.Spec.VolumeMode,
		},
	}
	return content, d.Client.Create(ctx, content)
}

func (d *Driver) snapshotClass(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot, driver string) (*snapshotv1.VolumeSnapshotClass, error) {
	var classes snapshotv1.VolumeSnapshotClassList
	if err := d.Live.List(ctx, &classes); err != nil {
		return nil, err
	}
	name := ptr.Deref(snapshot.Spec.VolumeSnapshotClassName, "")
	for _, class := range classes.Items {
		isDefault := class.Annotations[defaultSnapshotClassAnnotation] == "true"
		if class.Driver == driver && (class.Name == name || name == "" && isDefault) {
			return &class, nil
		}
	}
	if name == "" {
		return nil, errors.New("cannot find default snapshot class")
	}
	return nil, fmt.Errorf("driver %s has no snapshot class %q", driver, name)
}

func (d *Driver) deleteSnapshot(ctx context.Context, snapshot *snapshotv1.VolumeSnapshot) error {
	content, err := loop.Find[snapshotv1.VolumeSnapshotContent](ctx, d.Live, "", contentName(snapshot))
	if err != nil {
		return err
	}
	if content != nil && content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
		if ref := content.Spec.VolumeSnapshotRef; ref.Namespace == snapshot.Namespace && ref.Name == snapshot.Name {
			if err := loop.Delete(ctx, d.Client, content); err != nil {
				return err
			}
		}
	}
	return loop.Release(ctx, d.Client, snapshot, snapshotFinalizer)
}

func (d *Driver) reclaimSnapshot(ctx context.Context, content *snapshotv1.VolumeSnapshotContent) error {
	if content.DeletionTimestamp == nil {
		return loop.Hold(ctx, d.Client, content, contentFinalizer)
	}
	if content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
		if err := remove(d.Path(snapshotHandle(content))); err != nil {
			return err
		}
	}
	return loop.Release(ctx, d.Client, content, contentFinalizer)
}
