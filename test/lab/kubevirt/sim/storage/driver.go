package storage

import (
	"context"
	"errors"
	"fmt"
	"sync"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/internal/keyed"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

const (
	wantedProvisioner = "volume.kubernetes.io/storage-provisioner"
	provisionedBy     = "pv.kubernetes.io/provisioned-by"
	volumeFinalizer   = "external-provisioner.volume.kubernetes.io/finalizer"

	// MiB is the unit in which volumes are allocated.
	MiB = 1 << 20

	// ReasonProvisioningFailed is the reason of the Event that tells of ErrProvisioning.
	ReasonProvisioningFailed = "ProvisioningFailed"
)

// ErrProvisioning is wrapped by a backend's refusal to make a volume.
var ErrProvisioning = errors.New("failed to provision volume")

// Driver stands for every backend's provisioner, resizer and snapshotter. Binding is left to Kubernetes.
type Driver struct {
	Client client.Client
	// Live reads past the cache.
	Live   client.Reader
	Events record.EventRecorder
	// Dir holds the contents of volumes and snapshots.
	Dir string
	// Devices is set where real hosts use the files.
	Devices Devices
	// BareImages is for where nobody mounts a volume. The file of a Filesystem volume is then not its whole device, but
	// the disk image on it, which CDI and KubeVirt size through GrowImage.
	BareImages bool

	failures, snapshotFailures sync.Map
	provisioning               keyed.Locks
}

// Setup adds the driver's controllers to the manager.
func (d *Driver) Setup(mgr manager.Manager) error {
	return errors.Join(
		loop.New(mgr, "provisioner", &corev1.PersistentVolumeClaim{}).Complete(loop.Each(d.Client, d.reconcileClaim)),
		loop.New(mgr, "reclaimer", &corev1.PersistentVolume{}).Complete(loop.Each(d.Client, d.reclaim)),
		loop.New(mgr, "snapshotter", &snapshotv1.VolumeSnapshot{}).Complete(loop.Each(d.Client, d.reconcileSnapshot)),
		loop.New(mgr, "snapshot-reclaimer", &snapshotv1.VolumeSnapshotContent{}).Complete(loop.Each(d.Client, d.reclaimSnapshot)),
	)
}

// Fail makes provisioning from a class fail with the message, until the returned function is called.
func (d *Driver) Fail(class, message string) (mend func()) {
	d.failures.Store(class, message)
	return func() { d.failures.Delete(class) }
}

// Fails reports whether Fail is in force for a class.
func (d *Driver) Fails(class string) bool {
	_, failing := d.failures.Load(class)
	return failing
}

func (d *Driver) reconcileClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	if claim.Status.Phase == corev1.ClaimBound {
		return d.expand(ctx, claim)
	}
	// The binder names a provisioner once it has given up on existing volumes and, if it must wait, a host is chosen.
	source := claim.Spec.DataSourceRef
	populated := source != nil && source.Kind != claimKind && source.Kind != snapshotKind
	if claim.Annotations[wantedProvisioner] == "" || populated {
		return nil
	}
	err := d.Provision(ctx, claim, source)
	if errors.Is(err, ErrProvisioning) {
		d.Events.Event(claim, corev1.EventTypeWarning, ReasonProvisioningFailed, err.Error())
	}
	return err
}

// Provision makes the claim's volume, as a copy of source if there is one.
func (d *Driver) Provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, source *corev1.TypedObjectReference) error {
	class, err := loop.Find[storagev1.StorageClass](ctx, d.Client, "", ptr.Deref(claim.Spec.StorageClassName, ""))
	if err != nil || claim.Spec.VolumeName != "" {
		return err
	}
	if class == nil {
		return fmt.Errorf("storageclass.storage.k8s.io %q not found", ptr.Deref(claim.Spec.StorageClassName, ""))
	}
	if _, simulated := backends[class.Provisioner]; !simulated {
		return nil
	}
	// CDI and the provisioner may both come here. A second copy would overwrite what the volume's user has written since the first.
	unlock, err := d.provisioning.Lock(ctx, string(claim.UID))
	if err != nil {
		return err
	}
	defer unlock()
	if existing, err := loop.Find[corev1.PersistentVolume](ctx, d.Live, "", volumeName(claim)); err != nil || existing != nil {
		return err
	}
	if err := d.createVolume(ctx, claim, class, source); err != nil {
		return fmt.Errorf("%w with StorageClass %q: %w", ErrProvisioning, class.Name, err)
	}
	return nil
}

func (d *Driver) createVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, source *corev1.TypedObjectReference) error {
	if message, failing := d.failures.Load(class.Name); failing {
		return fmt.Errorf("rpc error: code = Internal desc = %s", message)
	}
	if err := serves(class, claim); err != nil {
		return err
	}
	affinity, err := d.place(ctx, class, claim.Annotations[SelectedNode])
	if err != nil {
		return err
	}
	volume := newVolume(claim, class, affinity)
	if source != nil {
		if err := d.copySource(ctx, claim, class, source); err != nil {
			return fmt.Errorf("error getting handle for DataSource Type %s by Name %s: %w", source.Kind, source.Name, err)
		}
	}
	if err := d.allocate(volume); err != nil {
		return err
	}
	return d.Client.Create(ctx, volume)
}

func volumeName(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

// RoundUp aligns a size to whole MiB.
func RoundUp(bytes int64) int64 { return (bytes + MiB - 1) / MiB * MiB }

func capacityFor(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	size := RoundUp(claim.Spec.Resources.Requests.Storage().Value())
	return corev1.ResourceList{corev1.ResourceStorage: *resource.NewQuantity(size, resource.BinarySI)}
}

func newVolume(claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass, affinity *corev1.VolumeNodeAffinity) *corev1.PersistentVolume {
	name := volumeName(claim)
	source := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
		Driver: class.Provisioner, VolumeHandle: name, VolumeAttributes: exportAttributes(class.Provisioner, name, claim),
	}}
	if backends[class.Provisioner].withoutCSI {
		source = corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.invalid", Path: "/" + name}}
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{
			Name:        name,
			Annotations: map[string]string{provisionedBy: class.Provisioner},
			Finalizers:  []string{volumeFinalizer},
		},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource:        source,
			Capacity:                      capacityFor(claim),
			AccessModes:                   claim.Spec.AccessModes,
			VolumeMode:                    claim.Spec.VolumeMode,
			StorageClassName:              class.Name,
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
			NodeAffinity:                  affinity,
			ClaimRef: &corev1.ObjectReference{
				APIVersion: "v1", Kind: claimKind, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
			},
		},
	}
}

func (d *Driver) expand(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.Resources.Requests.Storage().Cmp(*claim.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	var volume corev1.PersistentVolume
	if err := d.Client.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume); err != nil {
		return err
	}
	if _, simulated := backends[volume.Annotations[provisionedBy]]; !simulated {
		return nil
	}
	small, before := volume.DeepCopy(), claim.DeepCopy()
	volume.Spec.Capacity, claim.Status.Capacity = capacityFor(claim), capacityFor(claim)
	if err := d.allocate(&volume); err != nil {
		return err
	}
	if err := d.tell(Devices.Resize, volume.Name); err != nil {
		return err
	}
	if err := loop.Save(ctx, d.Client, small, &volume); err != nil {
		return err
	}
	return loop.SaveStatus(ctx, d.Client, before, claim)
}

// reclaim deletes a released volume whose policy says so, and the contents of any volume that is going.
func (d *Driver) reclaim(ctx context.Context, volume *corev1.PersistentVolume) error {
	if _, simulated := backends[volume.Annotations[provisionedBy]]; !simulated || volume.Status.Phase == corev1.VolumeBound {
		return nil
	}
	if volume.DeletionTimestamp != nil {
		if err := errors.Join(d.tell(Devices.Release, volume.Name), remove(d.Path(volume.Name))); err != nil {
			return err
		}
		return loop.Release(ctx, d.Client, volume, volumeFinalizer)
	}
	if volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		return loop.Delete(ctx, d.Client, volume)
	}
	return nil
}
