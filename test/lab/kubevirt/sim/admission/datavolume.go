package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

func (w *Webhooks) validateDataVolume(ctx context.Context, old, dv *cdiv1.DataVolume) error {
	if old == nil {
		return CheckDataVolume(ctx, w.Client, dv)
	}
	if !equality.Semantic.DeepEqual(old.Spec, dv.Spec) {
		return invalid("DataVolume.Spec", "Cannot update DataVolume Spec")
	}
	return nil
}

// CheckDataVolume refuses a new DataVolume that CDI would refuse.
func CheckDataVolume(ctx context.Context, c client.Reader, dv *cdiv1.DataVolume) error {
	var found causes
	found.checkDataVolumeShape("spec", &dv.Spec)
	if claim := dv.Spec.PVC; claim != nil && len(claim.AccessModes) == 0 {
		found.addf("spec.PVC.accessModes", "Required value: at least 1 access mode is required")
	} else if claim != nil && len(claim.AccessModes) > 1 {
		found.addf("spec.PVC.accessModes", "PVC multiple accessModes")
	}
	if len(found) > 0 || dv.Annotations[cdi.AllowAdoption] == "true" || dv.Name == "" {
		return found.err()
	}
	claim, err := loop.Find[corev1.PersistentVolumeClaim](ctx, c, dv.Namespace, dv.Name)
	if claim == nil {
		return err
	}
	if owner := metav1.GetControllerOf(claim); owner == nil || owner.Kind != "DataVolume" {
		return invalid("DataVolume.Name", "Destination PVC %s/%s already exists", claim.Namespace, claim.Name)
	}
	return nil
}

func (c *causes) checkDataVolumeShape(field string, spec *cdiv1.DataVolumeSpec) {
	populated := spec.PVC != nil && (spec.PVC.DataSource != nil || spec.PVC.DataSourceRef != nil) ||
		spec.Storage != nil && (spec.Storage.DataSource != nil || spec.Storage.DataSourceRef != nil)
	switch {
	case spec.PVC == nil && spec.Storage == nil:
		c.addf(field, "Missing Data volume PVC or Storage")
	case spec.PVC != nil && spec.Storage != nil:
		c.addf(field, "Duplicate storage definition, both target storage and target pvc defined")
	case populated && (spec.Source != nil || spec.SourceRef != nil):
		c.addf(field, "External population is incompatible with Source and SourceRef")
	case !populated && (spec.Source == nil) == (spec.SourceRef == nil):
		c.addf(field, "Data volume should have either Source or SourceRef, or be externally populated")
	case spec.Source != nil && *spec.Source == cdiv1.DataVolumeSource{}:
		c.addf(field, "Missing Data volume source")
	}
}
