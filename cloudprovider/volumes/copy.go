package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/cloudprovider/disks"
)

// usePopulator is "false" on a claim whose class CDI found to have no CSI driver.
const usePopulator = "cdi.kubevirt.io/storage.usePopulator"

// driverClones reports whether a volume's storage driver is known to be able to make the new one of it. That is quick,
// and works while the source is in use. Otherwise CDI has to copy it.
func (s *Store) driverClones(ctx context.Context, source Volume, claim *corev1.PersistentVolumeClaim, spec Spec) (bool, error) {
	class := ptr.Deref(claim.Spec.StorageClassName, "")
	switch {
	case claim.Annotations[usePopulator] == "false":
		return false, nil
	case spec.Class.Name == class, spec.Class.Name == source.Class:
		return true, nil
	}
	all, err := s.storageClasses(ctx)
	drivers := map[string]string{}
	for _, class := range all {
		drivers[class.Name] = class.Provisioner
	}
	if drivers[class] == "" || drivers[class] != drivers[spec.Class.Name] {
		return false, err
	}
	modes, err := s.modes(ctx, spec)
	return slices.Contains(modes, *claim.Spec.VolumeMode), err
}

// submitCopy creates a DataVolume that CDI fills from another volume. CDI would wait for as long as a VM has that.
func (s *Store) submitCopy(ctx context.Context, dv *cdiv1.DataVolume, source string) error {
	err := s.plug.WhileDetached(ctx, source, func() error {
		if err := s.conn.Client().Create(ctx, dv); err != nil {
			return refusal(err)
		}
		// From here on requireNotBeingCopied keeps the source detached, and it goes by the watch.
		return s.awaitWatch(ctx, dv.Name, func(seen *cdiv1.DataVolume) bool { return seen.UID == dv.UID })
	})
	if errors.Is(err, disks.ErrInUse) {
		return fmt.Errorf("%w; its storage driver cannot make this clone, and a copy needs the source unused: "+
			"stop the source's pod, or restore a snapshot of it", err)
	}
	return err
}

// requireNotBeingCopied keeps a volume from a VM, whose writes would tear a copy that CDI is making or has yet to make.
func (s *Store) requireNotBeingCopied(ctx context.Context, id string) error {
	all, err := s.dataVolumes(ctx)
	all = slices.DeleteFunc(all, func(dv *cdiv1.DataVolume) bool {
		return dv.Spec.Source == nil || dv.Spec.Source.PVC == nil || !s.OwnsVolume(dv)
	})
	if name := UnfilledCopy(all, Source{Volume: id}); name != "" {
		return fmt.Errorf("%w: volume %s stays detached until it has been copied to %s; wait, or use or delete that volume", ErrPrecondition, id, name)
	}
	return err
}
