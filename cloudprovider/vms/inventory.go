package vms

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Inventory returns the infra cluster as a topology decision reads it.
func Inventory(infra *infracluster.Access) topology.Inventory { return inventory{infra} }

type inventory struct{ infra *infracluster.Access }

func (i inventory) Hosts(ctx context.Context, keys topology.Keys) (topology.Hosts, error) {
	return ReadHosts(ctx, i.infra, keys)
}

func (i inventory) StorageClasses(ctx context.Context) ([]*storagev1.StorageClass, error) {
	return i.infra.StorageClasses().List(ctx, labels.Everything())
}

func (i inventory) DataVolume(ctx context.Context, name string) (*cdiv1.DataVolume, error) {
	dv, err := i.infra.DataVolumes().Get(ctx, name)
	if errors.Is(err, infracluster.ErrKindNotInstalled) {
		// Without CDI there are no DataVolumes, but plain claims still work.
		return nil, apierrors.NewNotFound(cdiv1.Resource("datavolumes"), name)
	}
	return dv, err
}

func (i inventory) Claim(ctx context.Context, name string) (*corev1.PersistentVolumeClaim, error) {
	return i.infra.Claims().Get(ctx, name)
}

func (i inventory) Volume(ctx context.Context, name string) (*corev1.PersistentVolume, error) {
	return i.infra.Volumes().Fetch(ctx, name)
}

func (i inventory) Preference(ctx context.Context, matcher kubevirtv1.PreferenceMatcher) (*instancetypev1.VirtualMachinePreferenceSpec, error) {
	if topology.NamespacedPreference(matcher) {
		preference, err := infracluster.Of[*instancetypev1.VirtualMachinePreference](i.infra).Get(ctx, matcher.Name)
		if err != nil {
			return nil, err
		}
		return &preference.Spec, nil
	}
	preference, err := infracluster.Of[*instancetypev1.VirtualMachineClusterPreference](i.infra).Get(ctx, matcher.Name)
	if err != nil {
		return nil, err
	}
	return &preference.Spec, nil
}
