package volumes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// keepDataVolume stops older CDI from collecting a finished DataVolume, and with it the labels that say whose it is.
const keepDataVolume = "cdi.kubevirt.io/storage.deleteAfterCompletion"

// render leaves the modes to the StorageProfile, which prefers those that let a VM migrate.
func (s *Store) render(ctx context.Context, spec Spec, from origin) (_ *cdiv1.DataVolume, err error) {
	mode := from.mode
	if spec.Share {
		mode = new(corev1.PersistentVolumeFilesystem)
	} else if mode == nil {
		if mode, err = s.modeOf(ctx, spec); err != nil {
			return nil, err
		}
	}
	bytes, err := s.request(ctx, spec, from, mode)
	if err != nil {
		return nil, err
	}
	request := resource.NewQuantity(bytes, resource.BinarySI)
	storage := &cdiv1.StorageSpec{
		Resources:  corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *request}},
		VolumeMode: mode,
	}
	if spec.Class.Name != "" {
		storage.StorageClassName = &spec.Class.Name
	}
	if spec.Shared {
		storage.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	}
	dv := &cdiv1.DataVolume{ObjectMeta: s.meta(spec.ID), Spec: cdiv1.DataVolumeSpec{Storage: storage}}
	dv.Annotations = map[string]string{keepDataVolume: "false", infrav1.UnusedAnnotation: "true"}
	if spec.Share {
		dv.Annotations[bindImmediately] = "true"
	}
	switch {
	case from.byDriver():
		storage.DataSourceRef = &corev1.TypedObjectReference{Kind: "PersistentVolumeClaim", Name: spec.Source.Volume}
	case spec.Source.Volume != "":
		dv.Spec.Source = &cdiv1.DataVolumeSource{PVC: &cdiv1.DataVolumeSourcePVC{Namespace: dv.Namespace, Name: spec.Source.Volume}}
	case spec.Source.Snapshot != "":
		dv.Spec.Source = &cdiv1.DataVolumeSource{Snapshot: &cdiv1.DataVolumeSourceSnapshot{Namespace: dv.Namespace, Name: spec.Source.Snapshot}}
	default:
		dv.Spec.Source = &cdiv1.DataVolumeSource{Blank: &cdiv1.DataVolumeBlankImage{}}
	}
	return dv, nil
}

func (s *Store) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.conn.Namespace(), Name: name, Labels: s.Labels()}
}
