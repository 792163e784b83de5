package volumes

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider/claims"
	"github.com/capi-berth/berth/internal/infracluster"
)

var (
	errUnprovisioned = errors.New("the infra cluster has not provisioned the volume")
	errNoMargin      = errors.New("the volume is a disk image, and its claim was not sized for one")
)

// awaitClaim returns the claim of a DataVolume once KubeVirt can hot-plug it.
func (s *Store) awaitClaim(ctx context.Context, created *cdiv1.DataVolume, provisional bool) (claim *corev1.PersistentVolumeClaim, err error) {
	err = s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		dv, err := infra.DataVolumes().Get(ctx, created.Name)
		if apierrors.IsNotFound(err) {
			_, err = infra.DataVolumes().Fetch(ctx, created.Name)
			return "the watch to show DataVolume " + created.Name, err
		} else if err != nil {
			return "", err
		}
		if claim, err = infra.Claims().Get(ctx, dv.Name); client.IgnoreNotFound(err) != nil {
			return "", err
		}
		// The watches may still show an abandoned attempt under the same name.
		if dv.UID != created.UID || claim != nil && ofAnother(claim, dv) {
			return "an earlier volume " + dv.Name + " to go", nil
		}
		if claim != nil && provisional && isFilesystem(claim.Spec.VolumeMode) && !isFilesystem(dv.Spec.Storage.VolumeMode) {
			return "", errNoMargin
		}
		if claim != nil && pluggable(dv, claim) {
			return "", nil
		}
		if claim != nil && provisional && awaitsConsumer(dv) && dv.Spec.Storage.DataSourceRef != nil {
			return "", errNoClone // Only a shared filesystem comes this far, of a class that could not be read.
		}
		if err := dataVolumeFailure(dv); err != nil {
			return "", err
		}
		if claim != nil {
			if err := provisioningFailure(ctx, infra, claim); err != nil {
				return "", err
			}
		}
		return fmt.Sprintf("DataVolume %s, in phase %q: %s", dv.Name, dv.Status.Phase, conditionMessages(dv)), nil
	})
	return claim, err
}

// awaitNoClaim waits for the claim of a deleted volume to go.
func (s *Store) awaitNoClaim(ctx context.Context, id string) error {
	return s.conn.Wait(ctx, func(infra *infracluster.Access) (string, error) {
		if _, err := infra.Claims().Peek(ctx, id); err != nil {
			return "", client.IgnoreNotFound(err)
		}
		return "the claim of an earlier volume " + id + " to go", nil
	})
}

func ofAnother(claim *corev1.PersistentVolumeClaim, dv *cdiv1.DataVolume) bool {
	return metav1.GetControllerOf(claim) != nil && !metav1.IsControlledBy(claim, dv)
}

// pluggable accepts a disk that waits for a consumer, since only the attachment that follows can be one.
func pluggable(dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) bool {
	return awaitsConsumer(dv) && !metav1.HasAnnotation(dv.ObjectMeta, bindImmediately) || claims.Filled(dv) && claim.Status.Phase == corev1.ClaimBound
}

func awaitsConsumer(dv *cdiv1.DataVolume) bool {
	return dv.Status.Phase == cdiv1.WaitForFirstConsumer || dv.Status.Phase == cdiv1.PendingPopulation
}

// dataVolumeFailure returns CDI's reason for not going on, if it has one.
func dataVolumeFailure(dv *cdiv1.DataVolume) error {
	for _, condition := range dv.Status.Conditions {
		switch condition.Reason {
		case "ErrExceededQuota":
			return fmt.Errorf("%w: %s", ErrQuota, condition.Message)
		case "ErrClaimNotValid", "CloneValidationFailed":
			return fmt.Errorf("%w: the infra cluster says: %s", ErrInvalid, condition.Message)
		}
	}
	if dv.Status.Phase == cdiv1.Failed {
		return fmt.Errorf("%w: DataVolume %s failed: %s", ErrPrecondition, dv.Name, conditionMessages(dv))
	}
	return nil
}

func conditionMessages(dv *cdiv1.DataVolume) string {
	var messages []string
	for _, condition := range dv.Status.Conditions {
		if condition.Message != "" {
			messages = append(messages, condition.Message)
		}
	}
	if len(messages) == 0 {
		return "CDI has not reported on it"
	}
	return strings.Join(messages, "; ")
}

// provisioningFailure returns what stands in a claim's way. The infra cluster keeps trying, so only a quota makes it final:
// the claim would hold on to its own share meanwhile.
func provisioningFailure(ctx context.Context, infra *infracluster.Access, claim *corev1.PersistentVolumeClaim) error {
	obstacle, err := claims.ObstacleTo(ctx, infra, claim)
	switch {
	case obstacle == nil:
		return err
	case obstacle.OverQuota:
		return fmt.Errorf("%w: %w: %s", errUnprovisioned, ErrQuota, obstacle.Message)
	}
	return fmt.Errorf("%w: %s", errUnprovisioned, obstacle.Message)
}
