package volumes

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/usage"
	"github.com/capi-berth/berth/internal/safely"
)

// Expand grows a volume to at least a size, attached or not, and returns the size that it has.
func (s *Store) Expand(ctx context.Context, id string, size int64, limits infrav1.StorageAmounts) (int64, error) {
	volume, claim, err := s.withClaim(ctx, id)
	if err != nil || size <= volume.Size && !volume.Growing {
		return volume.Size, err
	}
	size = max(size, volume.Size)
	class, err := s.storageClass(ctx, ptr.Deref(claim.Spec.StorageClassName, ""))
	if err != nil {
		return 0, err
	}
	if class != nil && !ptr.Deref(class.AllowVolumeExpansion, false) {
		return 0, fmt.Errorf("%w: infra class %s does not allow expansion", ErrInvalid, class.Name)
	}

	if err := s.reserve(ctx, volume, size, limits); err != nil {
		return 0, err
	}

	// Kubernetes resizes only bound claims, so a late-binding one grows at its first attachment.
	bound := claim.Status.Phase == corev1.ClaimBound
	if bound {
		if err := s.grow(ctx, id, size); final(err) || errors.Is(err, ErrDenied) {
			return 0, errors.Join(err, s.setReserved(ctx, id, volume.Reserved))
		} else if err != nil {
			return 0, err
		}
	}
	volume, err = s.amend(ctx, id, func(r *record.Volume) {
		if size >= r.Size {
			r.Size, r.Growing = size, !bound
		}
		if size >= r.Reserved {
			r.Reserved = 0
		}
	})
	return volume.Size, err
}

// reserve makes a growth count against the limits before it begins.
func (s *Store) reserve(ctx context.Context, volume Volume, size int64, limits infrav1.StorageAmounts) error {
	more := size - max(volume.Size, volume.Reserved)
	if more <= 0 || usage.Unlimited(limits) {
		return nil
	}
	// Usage is counted from the watch, so that must first show the size that the volume grows from.
	counts := func(size int64) func(*cdiv1.DataVolume) bool {
		return func(dv *cdiv1.DataVolume) bool {
			made := volumeItem(dv).Made
			return max(made.Size, made.Reserved) == size
		}
	}
	if err := s.awaitWatch(ctx, volume.ID, counts(size-more)); err != nil {
		return err
	}
	return s.allot(ctx, limits, allotment{
		id: volume.ID, class: volume.Class, more: usage.Amount{Bytes: more}, shown: counts(size),
		take:     func() error { return s.setReserved(ctx, volume.ID, size) },
		giveBack: func() error { return s.setReserved(ctx, volume.ID, volume.Reserved) },
	})
}

func (s *Store) setReserved(ctx context.Context, id string, size int64) error {
	_, err := s.amend(ctx, id, func(r *record.Volume) { r.Reserved = size })
	return err
}

// finishGrowing asks for the growth that had to wait for the first attachment. The node waits for it to arrive. A refusal
// must not keep the pod from its volume, so the next attachment asks again.
func (s *Store) finishGrowing(ctx context.Context, volume Volume) error {
	_, err := s.enlarge(ctx, volume.ID, volume.Size)
	if final(err) || errors.Is(err, ErrDenied) {
		klog.FromContext(ctx).Error(err, "Attached a volume whose expansion is unfinished", "volume", volume.ID)
		return nil
	}
	if err == nil {
		_, err = s.amend(ctx, volume.ID, func(r *record.Volume) { r.Growing = r.Growing && r.Size > volume.Size })
	}
	return err
}

// enlarge makes a bound claim ask for what a disk of the size needs, and returns that.
func (s *Store) enlarge(ctx context.Context, id string, size int64) (need int64, err error) {
	err = untilNoConflict(func() error {
		_, claim, err := s.withClaim(ctx, id)
		if err != nil {
			return err
		}
		if need = size; isFilesystem(claim.Spec.VolumeMode) {
			overhead, err := s.overhead(ctx, ptr.Deref(claim.Spec.StorageClassName, ""))
			if err != nil {
				return err
			}
			need = claimFor(size, overhead)
		}
		if claim.Spec.Resources.Requests.Storage().Value() >= need {
			return nil
		}
		return refusal(safely.Patch(ctx, s.conn.Client(), claim, func() {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(need, resource.BinarySI)
		}))
	})
	return need, err
}

func (s *Store) grow(ctx context.Context, id string, size int64) error {
	// A copy that has yet to be filled would then be too small for its source.
	if err := s.requireNoCopies(ctx, Source{Volume: id}); err != nil {
		return err
	}
	need, err := s.enlarge(ctx, id, size)
	if err != nil {
		return err
	}
	return s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		claim, err := infra.Claims().Confirm(ctx, id)
		if err != nil {
			return "", err
		}
		return growth(claim, need)
	})
}

// growth says what an expansion waits for. The infra node's part is not among it: for a volume that is not attached,
// that comes only with the next attachment.
func growth(claim *corev1.PersistentVolumeClaim, need int64) (waitingFor string, err error) {
	if claim.Status.Capacity.Storage().Value() >= need {
		return "", nil
	}
	// Conditions linger from an earlier expansion until the resizer takes up this one.
	allocated, tracked := claim.Status.AllocatedResources[corev1.ResourceStorage]
	current := claim.Spec.Resources.Requests.Storage().Value() >= need && (!tracked || allocated.Value() >= need)
	for _, condition := range claim.Status.Conditions {
		if !current || condition.Status != corev1.ConditionTrue {
			continue
		}
		switch condition.Type {
		case corev1.PersistentVolumeClaimControllerResizeError:
			return "", fmt.Errorf("the infra cluster has not expanded the volume: %s", condition.Message)
		case corev1.PersistentVolumeClaimFileSystemResizePending:
			if claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage] != corev1.PersistentVolumeClaimControllerResizeInProgress {
				return "", nil
			}
		default:
		}
	}
	return fmt.Sprintf("infra claim %s to grow from %s", claim.Name, claim.Status.Capacity.Storage()), nil
}
