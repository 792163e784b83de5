package volumes

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/internal/record"
)

const (
	// Alignment is the unit of a disk's size. KubeVirt rounds a disk image down to it.
	Alignment = 1 << 20
	// defaultOverhead is CDI's since v1.63, and more than it was before.
	defaultOverhead = 0.06
	cdiConfigName   = "config"
)

// Expand grows a volume to at least a size, attached or not, and returns the size that it has.
func (s *Store) Expand(ctx context.Context, id string, size int64) (int64, error) {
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

	// Kubernetes resizes only bound claims, so a late-binding one grows at its first attachment.
	bound := claim.Status.Phase == corev1.ClaimBound
	if bound {
		if err := s.grow(ctx, claim, size); err != nil {
			return 0, err
		}
	}
	volume, err = s.amend(ctx, id, func(r *record.Volume) {
		if size >= r.Size {
			r.Size, r.Growing = size, !bound
		}
	})
	return volume.Size, err
}

func (s *Store) finishGrowing(ctx context.Context, volume Volume) error {
	_, err := s.Expand(ctx, volume.ID, volume.Size)
	return err
}

func (s *Store) grow(ctx context.Context, claim *corev1.PersistentVolumeClaim, size int64) error {
	overhead, err := s.overhead(ctx, claim)
	if err != nil {
		return err
	}
	need := withOverhead(size, overhead)
	if claim.Spec.Resources.Requests.Storage().Value() < need {
		patch := client.MergeFromWithOptions(claim.DeepCopy(), client.MergeFromWithOptimisticLock{})
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(need, resource.BinarySI)
		if err := s.conn.Client().Patch(ctx, claim, patch); err != nil {
			return refusal(err)
		}
	}
	return s.await(ctx, func(infra *cloudprovider.Infra) (string, error) {
		claim, err := infra.Claims().Confirm(ctx, claim.Name)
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

// withOverhead divides, because KubeVirt lets a disk image grow to capacity × (1 − overhead).
func withOverhead(size int64, overhead float64) int64 {
	if overhead == 0 {
		return size
	}
	return (int64(math.Ceil(float64(size)/(1-overhead)))/Alignment + 1) * Alignment
}

// overhead returns the share of a claim that its filesystem takes from the disk image.
func (s *Store) overhead(ctx context.Context, claim *corev1.PersistentVolumeClaim) (float64, error) {
	if ptr.Deref(claim.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock {
		return 0, nil
	}
	config, err := look(ctx, s, func(infra *cloudprovider.Infra) (*cdiv1.CDIConfig, error) {
		return optional(infra.CDIConfigs().Fetch(ctx, cdiConfigName))
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return 0, err
	}
	if config == nil || config.Status.FilesystemOverhead == nil {
		return defaultOverhead, nil
	}
	text, perClass := config.Status.FilesystemOverhead.StorageClass[ptr.Deref(claim.Spec.StorageClassName, "")]
	if !perClass {
		text = config.Status.FilesystemOverhead.Global
	}
	overhead, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if err != nil || overhead < 0 || overhead >= 1 {
		return 0, fmt.Errorf("%w: CDI's filesystem overhead is %q, not a number below 1", ErrPrecondition, text)
	}
	return overhead, nil
}
