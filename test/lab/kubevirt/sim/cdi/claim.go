package cdi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const defaultVirtClass = "storageclass.kubevirt.io/is-default-virt-class"

// renderClaim returns the claim that a DataVolume asks for. Its errors are CDI's ErrClaimNotValid.
func (c *Controller) renderClaim(ctx context.Context, dv *cdiv1.DataVolume) (*corev1.PersistentVolumeClaim, error) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace:       dv.Namespace,
		Name:            dv.Name,
		Labels:          map[string]string{"app": "containerized-data-importer"},
		Annotations:     map[string]string{createdFor: string(dv.UID)},
		OwnerReferences: []metav1.OwnerReference{ownerRef(dv)},
	}}
	maps.Copy(claim.Labels, dv.Labels)
	maps.Copy(claim.Annotations, dv.Annotations)
	if dv.Spec.PVC != nil {
		claim.Spec = *dv.Spec.PVC.DeepCopy()
	} else if err := c.renderStorage(ctx, dv, &claim.Spec); err != nil {
		return nil, err
	}
	if claim.Spec.DataSourceRef != nil || claim.Spec.DataSource != nil {
		claim.Annotations[externalPopulation] = "true"
	}
	return claim, c.choosePopulator(ctx, dv, claim)
}

func ownerRef(dv *cdiv1.DataVolume) metav1.OwnerReference {
	return *metav1.NewControllerRef(dv, cdiv1.SchemeGroupVersion.WithKind("DataVolume"))
}

// choosePopulator takes the populator path where the class has a CSI driver, unless the DataVolume says otherwise.
func (c *Controller) choosePopulator(ctx context.Context, dv *cdiv1.DataVolume, claim *corev1.PersistentVolumeClaim) error {
	if claim.Annotations[usePopulator] == "" {
		class, err := c.findClass(ctx, claim.Spec.StorageClassName, storage.DefaultClassAnnotation)
		if class == nil {
			return err
		}
		driver, err := loop.Find[storagev1.CSIDriver](ctx, c.Client, "", class.Provisioner)
		if err != nil {
			return err
		}
		claim.Annotations[usePopulator] = strconv.FormatBool(driver != nil)
	}
	// A clone always waits as for a populator here, as the simulator copies only while it provisions.
	if claim.Annotations[externalPopulation] == "" && (claim.Annotations[usePopulator] == "true" || cloneSource(dv.Spec.Source) != nil) {
		claim.Spec.DataSourceRef = &corev1.TypedObjectReference{
			APIGroup: &cdiv1.SchemeGroupVersion.Group, Kind: cdiv1.VolumeImportSourceRef, Name: "volume-import-source-" + string(dv.UID),
		}
	}
	return nil
}

func (c *Controller) renderStorage(ctx context.Context, dv *cdiv1.DataVolume, spec *corev1.PersistentVolumeClaimSpec) error {
	s := dv.Spec.Storage.DeepCopy()
	*spec = corev1.PersistentVolumeClaimSpec{
		AccessModes: s.AccessModes, VolumeMode: s.VolumeMode, StorageClassName: s.StorageClassName, Resources: s.Resources,
		Selector: s.Selector, VolumeName: s.VolumeName, DataSource: s.DataSource, DataSourceRef: s.DataSourceRef,
	}
	class, err := c.findClass(ctx, spec.StorageClassName, defaultVirtClass, storage.DefaultClassAnnotation)
	if err != nil {
		return err
	}
	if class != nil {
		spec.StorageClassName = &class.Name
		if err := c.fillModes(ctx, spec); err != nil {
			return err
		}
	} else if len(spec.AccessModes) == 0 {
		return errors.New("PVC spec is missing accessMode and no storageClass to choose profile")
	}
	return c.fillSize(ctx, dv, spec)
}

// findClass returns the named class or, with no name, the newest that has the first of the marks that any has.
func (c *Controller) findClass(ctx context.Context, name *string, marks ...string) (*storagev1.StorageClass, error) {
	if name != nil {
		return loop.Find[storagev1.StorageClass](ctx, c.Client, "", *name)
	}
	var classes storagev1.StorageClassList
	if err := c.Client.List(ctx, &classes); err != nil {
		return nil, err
	}
	slices.SortFunc(classes.Items, func(a, b storagev1.StorageClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, mark := range marks {
		for _, class := range classes.Items {
			if class.Annotations[mark] == "true" {
				return &class, nil
			}
		}
	}
	return nil, nil
}

func (c *Controller) fillModes(ctx context.Context, spec *corev1.PersistentVolumeClaimSpec) error {
	if len(spec.AccessModes) > 0 && spec.VolumeMode != nil {
		return nil
	}
	var profile cdiv1.StorageProfile
	if err := c.Client.Get(ctx, client.ObjectKey{Name: *spec.StorageClassName}, &profile); err != nil {
		return fmt.Errorf("cannot get StorageProfile: %w", err)
	}
	for _, set := range profile.Status.ClaimPropertySets {
		if len(spec.AccessModes) == 0 && (spec.VolumeMode == nil || ptr.Equal(spec.VolumeMode, set.VolumeMode)) {
			spec.AccessModes = set.AccessModes
		}
		if slices.ContainsFunc(spec.AccessModes, func(m corev1.PersistentVolumeAccessMode) bool { return slices.Contains(set.AccessModes, m) }) {
			spec.VolumeMode = cmp.Or(spec.VolumeMode, set.VolumeMode)
			return nil
		}
	}
	switch {
	case len(spec.AccessModes) > 0:
		return nil
	case spec.VolumeMode != nil:
		return fmt.Errorf("no matching accessMode specified in StorageProfile %s", profile.Name)
	}
	return fmt.Errorf("no accessMode specified in StorageProfile %s", profile.Name)
}

func (c *Controller) fillSize(ctx context.Context, dv *cdiv1.DataVolume, spec *corev1.PersistentVolumeClaimSpec) error {
	size, given := spec.Resources.Requests[corev1.ResourceStorage]
	if source := dv.Spec.Source; !given && source != nil && source.PVC != nil {
		var original corev1.PersistentVolumeClaim
		err := c.Client.Get(ctx, client.ObjectKey{Namespace: source.PVC.Namespace, Name: source.PVC.Name}, &original)
		spec.Resources.Requests = original.Spec.Resources.Requests
		return err
	}
	if !given {
		return errors.New("PVC Spec is not valid - missing storage size")
	}
	if size.Value() < storage.MiB {
		return errors.New("PVC Spec is not valid - storage size should be at least 1MiB")
	}
	if ptr.Deref(spec.VolumeMode, corev1.PersistentVolumeFilesystem) == corev1.PersistentVolumeBlock {
		return nil
	}
	return c.inflate(ctx, spec)
}

// inflate adds the filesystem overhead to a claim's request.
func (c *Controller) inflate(ctx context.Context, spec *corev1.PersistentVolumeClaimSpec) error {
	overhead, err := OverheadShare(ctx, c.Client, spec)
	if err != nil {
		return err
	}
	bytes := math.Ceil(float64(storage.RoundUp(spec.Resources.Requests.Storage().Value())) * (1 + overhead))
	spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewScaledQuantity(int64(bytes), 0)
	return nil
}
