package topology

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/problem"
)

const bindImmediatelyAnnotation = "cdi.kubevirt.io/storage.bind.immediate.requested"

// modes are those that a claim or a DataVolume spells out.
type modes struct {
	accessModes []corev1.PersistentVolumeAccessMode
	volumeMode  *corev1.PersistentVolumeMode
}

// order is what a claim or a DataVolume asks for.
type order struct {
	// class is nil for the default class, and empty for none.
	class *string
	// virtDefault lets the default class for VMs go before that of Kubernetes.
	virtDefault bool
	volume      string
	immediate   bool
	modes
}

func orderOf(annotations map[string]string, spec *cdiv1.DataVolumeSpec) order {
	var o order
	_, o.immediate = annotations[bindImmediatelyAnnotation]
	switch {
	case spec.PVC != nil:
		// CDI passes this form to Kubernetes as it is.
		o.class, o.volume = spec.PVC.StorageClassName, spec.PVC.VolumeName
		o.modes = modes{spec.PVC.AccessModes, cmp.Or(spec.PVC.VolumeMode, new(corev1.PersistentVolumeFilesystem))}
	case spec.Storage != nil:
		o.class, o.volume = spec.Storage.StorageClassName, spec.Storage.VolumeName
		o.modes = modes{spec.Storage.AccessModes, spec.Storage.VolumeMode}
		o.virtDefault = spec.ContentType != cdiv1.DataVolumeArchive
	}
	return o
}

func (s *diskResolver) resolve(ctx context.Context, o order) (disk, error) {
	d, err := s.locate(ctx, o)
	d.modes = o.modes
	return d, err
}

func (s *diskResolver) locate(ctx context.Context, o order) (disk, error) {
	if o.volume == "" {
		return s.class(ctx, o)
	}
	volume, err := s.inventory.Volume(ctx, o.volume)
	switch {
	case s.refused(err, "get persistentvolumes"):
		d, err := s.class(ctx, o)
		if p := problem.As(err); p != nil && p.Reason == ReasonClassNotFound {
			// A volume works without its class.
			return disk{unknown: "volume " + o.volume + " cannot be read, and its class is gone"}, nil
		}
		d.immediate = false
		return d, err
	case apierrors.IsNotFound(err):
		// PersistentVolumes are not watched, as most are other people's.
		return disk{}, problem.Polled(ReasonVolumeNotFound, "PersistentVolume %s does not exist; create it or use another claim", o.volume)
	case err != nil:
		return disk{}, fmt.Errorf("reading PersistentVolume %s: %w", o.volume, err)
	}
	return disk{volume: volume}, nil
}

func (s *diskResolver) class(ctx context.Context, o order) (disk, error) {
	if o.class != nil && *o.class == "" {
		return disk{unknown: "it has no class"}, nil
	}
	classes, err := s.inventory.StorageClasses(ctx)
	if s.refused(err, "list storageclasses.storage.k8s.io") {
		return disk{unknown: "its class cannot be read"}, nil
	} else if err != nil {
		return disk{}, fmt.Errorf("listing StorageClasses: %w", err)
	}

	var class *storagev1.StorageClass
	switch {
	case o.class != nil:
		i := slices.IndexFunc(classes, func(c *storagev1.StorageClass) bool { return c.Name == *o.class })
		if i < 0 {
			return disk{}, problem.Waiting(ReasonClassNotFound, "StorageClass %s does not exist; create it or name another", *o.class)
		}
		class = classes[i]
	case o.virtDefault:
		class = DefaultClass(classes)
	default:
		class = kubernetesDefault(classes)
	}
	if class == nil {
		// Such a claim binds to any available volume that has no class.
		return disk{unknown: "it names no class, and there is no default"}, nil
	}
	return disk{class: class, immediate: o.immediate || !BindsLate(class)}, nil
}

// BindsLate reports whether a class makes a volume only once its first consumer has a host.
func BindsLate(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}
