package admission

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func defaultMigration(_ context.Context, migration *kubevirtv1.VirtualMachineInstanceMigration) error {
	DefaultMigration(migration)
	return nil
}

// DefaultMigration fills in a new migration.
func DefaultMigration(migration *kubevirtv1.VirtualMachineInstanceMigration) {
	metav1.SetMetaDataLabel(&migration.ObjectMeta, kubevirtv1.MigrationSelectorLabel, migration.Spec.VMIName)
	controllerutil.AddFinalizer(migration, kubevirtv1.VirtualMachineInstanceMigrationFinalizer)
}

func (w *Webhooks) validateMigration(ctx context.Context, old, migration *kubevirtv1.VirtualMachineInstanceMigration) error {
	if old == nil {
		return checkMigration(ctx, w.Client, migration)
	}
	if !equality.Semantic.DeepEqual(old.Spec, migration.Spec) {
		return invalid("spec", "update of Migration object's spec is restricted")
	}
	return nil
}

// checkMigration refuses a new migration that KubeVirt would refuse.
func checkMigration(ctx context.Context, c client.Reader, migration *kubevirtv1.VirtualMachineInstanceMigration) error {
	name := migration.Spec.VMIName
	if name == "" {
		return invalid("spec.vmiName", "vmiName is missing")
	}
	vmi, err := loop.Find[kubevirtv1.VirtualMachineInstance](ctx, c, migration.Namespace, name)
	switch migratable := virt.Condition(vmi, kubevirtv1.VirtualMachineInstanceIsMigratable); {
	case err != nil:
		return err
	case vmi == nil:
		return apierrors.NewBadRequest(fmt.Sprintf("the VMI %q does not exist", migration.Namespace+"/"+name))
	case vmi.IsFinal():
		return apierrors.NewBadRequest("Cannot migrate VMI in finalized state.")
	case migratable.Status == corev1.ConditionFalse:
		return apierrors.NewBadRequest(fmt.Sprintf("Cannot migrate VMI, Reason: %s, Message: %s", migratable.Reason, migratable.Message))
	}
	var others kubevirtv1.VirtualMachineInstanceMigrationList
	if err := c.List(ctx, &others, client.InNamespace(migration.Namespace), client.MatchingLabels{kubevirtv1.MigrationSelectorLabel: name}); err != nil {
		return err
	}
	for _, other := range others.Items {
		if !other.IsFinal() {
			return apierrors.NewBadRequest(fmt.Sprintf(
				"in-flight migration detected. Active migration job (%s) is currently already in progress for VMI %s.", other.UID, name))
		}
	}
	return nil
}
