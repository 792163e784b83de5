package volumes

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

// diagnosisTimeout bounds the look for a cause after an attach has run out of time.
const diagnosisTimeout = 200 * time.Millisecond

// Attach gives one of the cluster's VMs one of its volumes, and returns once the guest has the disk.
func (s *Store) Attach(ctx context.Context, vm string, disk disks.Disk) error {
	dv, err := s.watched(ctx, disk.Volume)
	if err != nil {
		return err
	}
	volume, err := volumeOf(dv)
	switch {
	case err != nil:
		return err
	case !validName(vm):
		return fmt.Errorf("%w: %q", disks.ErrNoVM, vm)
	case volume.Share:
		return fmt.Errorf("%w: volume %s is a shared filesystem, and no block device", ErrInvalid, volume.ID)
	case disk.Shared && !volume.Shared:
		return s.diagnose(ctx, volume.ID, fmt.Errorf("%w: volume %s was made for one node at a time", ErrInvalid, volume.ID))
	}
	if err := s.markUsed(ctx, dv); err != nil {
		return err
	}
	disk.MayBeWritable = dv.Labels[infrav1.ClusterID] == ""

	if err := s.plug.Attach(ctx, vm, disk, s.admit(volume.ID)); err != nil {
		return s.diagnose(ctx, volume.ID, err)
	}
	// The volume may have changed hands, or grown, while KubeVirt worked.
	if dv, err = s.watched(ctx, volume.ID); errors.Is(err, ErrNotFound) {
		return errors.Join(err, s.plug.Detach(ctx, vm, volume.ID))
	} else if err != nil {
		return err
	}
	if volume, err = volumeOf(dv); err == nil && volume.Growing {
		return s.finishGrowing(ctx, volume)
	}
	return err
}

// TakeFresh reports whether a volume holds nothing that anybody wrote, and says so only once. Call it after an attach.
func (s *Store) TakeFresh(ctx context.Context, id string) (fresh bool, err error) {
	dv, err := s.watched(ctx, id)
	if err != nil || !volumeItem(dv).Made.Fresh {
		return false, err
	}
	_, err = s.amend(ctx, id, func(r *record.Volume) { fresh, r.Fresh = r.Fresh, false })
	return fresh && err == nil, err
}

// markUsed rarely has anything to do, as the manager sees a PersistentVolume before a pod is scheduled.
func (s *Store) markUsed(ctx context.Context, dv *cdiv1.DataVolume) error {
	if !metav1.HasAnnotation(dv.ObjectMeta, infrav1.UnusedAnnotation) {
		return nil
	}
	used := dv.DeepCopy()
	delete(used.Annotations, infrav1.UnusedAnnotation)
	// Without a lock: the mark is never put back, and its absence only keeps a volume.
	return client.IgnoreNotFound(s.conn.Client().Patch(ctx, used, client.MergeFrom(dv)))
}

// admit keeps out a volume that cannot arrive. One attachment pod carries all of a VM's volumes, so it would hold up the rest.
func (s *Store) admit(id string) disks.Admit {
	return func(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
		volume, err := s.Get(ctx, id)
		if err == nil {
			err = s.requireNotBeingCopied(ctx, id)
		}
		if err != nil {
			return err
		}
		return s.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
			claim, err := infra.Claims().Confirm(ctx, id)
			switch {
			case apierrors.IsNotFound(err), err == nil && claim.DeletionTimestamp != nil:
				err = noClaim(id)
			case err == nil && volume.Provisional:
				err = fmt.Errorf("%w: volume %s is still being made", ErrPrecondition, id)
			case err == nil:
				err = requireReach(ctx, infra, volume, claim, vm, vmi.Status.NodeName)
			}
			return err == nil, err
		})
	}
}

// diagnose adds the provisioner's words to a timeout, since a late-binding volume is provisioned only now.
func (s *Store) diagnose(ctx context.Context, id string, cause error) error {
	if !errors.Is(cause, context.DeadlineExceeded) {
		// The watch may have been behind a handover, and a refusal would tell of what is now another cluster's.
		if _, err := s.fetch(ctx, id); errors.Is(err, ErrNotFound) {
			return err
		}
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), diagnosisTimeout)
	defer cancel()
	err := s.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		claim, err := infra.Claims().Get(ctx, id)
		if err == nil {
			err = provisioningFailure(ctx, infra, claim)
		}
		return err == nil, err
	})
	if errors.Is(err, errUnprovisioned) {
		return fmt.Errorf("%s; %w", err.Error(), cause)
	}
	return cause
}

// Detach takes a volume out of one of the cluster's VMs, or out of all of them if vm is empty. It does nothing to
// another cluster's volume.
func (s *Store) Detach(ctx context.Context, id, vm string) error {
	dv, err := lookUp(ctx, s, id, &cdiv1.DataVolume{})
	if err != nil {
		return err
	}
	if dv != nil && volumeItem(dv).Made.Share {
		return s.unmount(ctx, id, vm)
	}
	if dv != nil && !s.OwnsVolume(dv) {
		return nil
	}
	// A volume whose DataVolume was deleted by hand must still leave the VM, where it holds up all others.
	if dv == nil {
		claim, err := lookUp(ctx, s, id, &corev1.PersistentVolumeClaim{})
		if err != nil || !strings.HasPrefix(id, s.Prefix+"-") || claim != nil && !s.OwnsVolume(claim) {
			return err
		}
	}
	if vm != "" {
		if !validName(vm) {
			return nil
		}
		return s.plug.Detach(ctx, vm, id)
	}
	users, err := s.plug.CachedUsers(ctx)
	for _, user := range users[id] {
		err = errors.Join(err, s.plug.Detach(ctx, user.VM, id))
	}
	return err
}
