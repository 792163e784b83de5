package storagebridge

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/takeover"
)

// mayInstall holds the driver back while it could not start, or would do harm beside or after kubevirt-csi. It reads
// the Deployment, unless the spec is at fault.
func (p *pass) mayInstall(ctx context.Context, t *tenant, deployment *appsv1.Deployment) error {
	if !p.driver.HasImages() {
		return problem.Stalled(infrav1.ReasonImageNotSet, "the CSI driver has no image; start the manager with --csi-image, or set spec.driver.image")
	}
	if err := p.checkQuantities(); err != nil {
		return err
	}
	old := p.bridge.Spec.Takeover
	if old != nil {
		faults := validation.ValidateLabels(old.Labels, field.NewPath("spec", "takeover", "labels"))
		if len(faults) > 0 {
			first := slices.MinFunc(faults, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
			return problem.Stalled(infrav1.ReasonInvalidTakeover, "%v", first)
		}
	}
	if err := p.readOwned(ctx, p.driver.Meta().Name, deployment); err != nil || deployment.UID != "" {
		return err
	}
	csiDriver, err := t.read(ctx, &storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: infrav1.CSIDriverName}})
	if err != nil {
		return err
	}
	// A tenant that Berth has served has volumes of its own, but may have gone back to kubevirt-csi since.
	if served := csiDriver.GetLabels()[infrav1.BridgeLabel] != ""; old == nil && !served {
		if err := oldVolumes(ctx, t); err != nil {
			return err
		}
	}
	return oldPlugin(ctx, t)
}

// oldVolumes refuses to serve a tenant with volumes that the driver would not know for its own.
func oldVolumes(ctx context.Context, t *tenant) error {
	var volumes corev1.PersistentVolumeList
	if err := t.Live.List(ctx, &volumes); err != nil {
		return fmt.Errorf("listing the tenant's volumes: %w", err)
	}
	for _, volume := range volumes.Items {
		if record.Handle(&volume) != "" {
			return problem.Unwatched(infrav1.ReasonTakeoverNeeded,
				"the tenant has volumes of kubevirt-csi, such as %s; set spec.takeover to that install's labels and volume prefix", volume.Name)
		}
	}
	return nil
}

// oldPlugin reports kubevirt-csi's node plugin. It is not Berth's to delete, and whatever installed it would bring it back.
func oldPlugin(ctx context.Context, t *tenant) error {
	var daemonSets appsv1.DaemonSetList
	if err := t.All(ctx, &appsv1.DaemonSet{}, &daemonSets, concernsDriver); err != nil {
		return err
	}
	var names []string
	for i := range daemonSets.Items {
		if daemonSet := &daemonSets.Items[i]; isOldPlugin(daemonSet) {
			names = append(names, daemonSet.Namespace+"/"+daemonSet.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return problem.Stalled(infrav1.ReasonOldDriverRunning,
		"the tenant's DaemonSet %s serves %s too; remove kubevirt-csi's controller and then that DaemonSet, which leaves volumes mounted",
		slices.Min(names), infrav1.CSIDriverName)
}

func isOldPlugin(daemonSet *appsv1.DaemonSet) bool {
	return daemonSet.Name != deploy.NodeName && takeover.IsNodePlugin(daemonSet)
}
