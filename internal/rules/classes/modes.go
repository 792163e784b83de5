package classes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/internal/rules/backend"
)

// modes returns what the StorageProfile of a class offers, the preferred first. It is nil if there is no profile, and empty
// if that offers nothing.
func (i Infra) modes(class *storagev1.StorageClass) []cdiv1.ClaimPropertySet {
	for _, profile := range i.Profiles {
		switch {
		case profile.Name != class.Name:
		case len(profile.Spec.ClaimPropertySets) > 0:
			// CDI copies the spec to the status, which a profile that was written by hand still lacks.
			return profile.Spec.ClaimPropertySets
		case len(profile.Status.ClaimPropertySets) > 0 || profile.Status.StorageClass != nil || backend.Of(class).NeedsModes:
			return append([]cdiv1.ClaimPropertySet{}, profile.Status.ClaimPropertySets...)
		}
	}
	return nil
}

func readWriteMany(set cdiv1.ClaimPropertySet) bool {
	return slices.Contains(set.AccessModes, corev1.ReadWriteMany)
}

func inMode(set cdiv1.ClaimPropertySet, mode *corev1.PersistentVolumeMode) bool {
	return mode == nil || set.VolumeMode != nil && *set.VolumeMode == *mode
}

// BlocksMigration reports whether a bridged volume of a class keeps its VM from migrating. The bridge leaves modes to CDI.
func (i Infra) BlocksMigration(class *storagev1.StorageClass) bool {
	return !slices.Contains(i.AccessModes(class, nil), corev1.ReadWriteMany)
}

// AccessModes returns those that CDI gives a disk that names none, or nil if that is not known. It takes the first that
// the StorageProfile offers for the volume mode, if there is one.
func (i Infra) AccessModes(class *storagev1.StorageClass, volumeMode *corev1.PersistentVolumeMode) []corev1.PersistentVolumeAccessMode {
	offered := i.modes(class)
	for _, set := range offered {
		if inMode(set, volumeMode) {
			return set.AccessModes
		}
	}
	switch traits := backend.Of(class); {
	case offered != nil, traits.ReadWriteMany && volumeMode != nil:
		// Most backends share volumes of one mode only.
		return nil
	case traits.ReadWriteMany:
		return []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	case traits.Locality == backend.Unknown:
		return nil
	}
	return []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
}

// Shares reports whether a class gives ReadWriteMany volumes in a mode, or in any, and whether its StorageProfile says so.
// Without one, only a backend that is known not to is doubted.
func (i Infra) Shares(class *storagev1.StorageClass, volumeMode *corev1.PersistentVolumeMode) (shares, certain bool) {
	if offered := i.modes(class); len(offered) > 0 {
		return slices.ContainsFunc(offered, func(set cdiv1.ClaimPropertySet) bool { return readWriteMany(set) && inMode(set, volumeMode) }), true
	}
	traits := backend.Of(class)
	return traits.ReadWriteMany || traits.Locality == backend.Unknown, false
}
