package migration

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// evacuate migrates a VMI that an eviction has marked, unless its strategy leaves that to somebody else.
func (c *Controller) evacuate(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) (time.Duration, error) {
	config, err := virt.ReadConfig(ctx, c.Client)
	if err != nil || !vmi.IsMarkedForEviction() || config.Eviction(vmi) == kubevirtv1.EvictionStrategyExternal {
		return 0, err
	}
	key := client.ObjectKeyFromObject(vmi)
	earlier, err := list(ctx, c.Live, key)
	if err != nil {
		return 0, err
	}
	for _, migration := range earlier {
		if !migration.IsFinal() {
			return 0, nil
		}
		if migration.Status.Phase == kubevirtv1.MigrationFailed {
			if left := c.backoff.Left(migration.UID, c.Timing.EvacuationBackoff); left > 0 {
				return left, nil
			}
		}
	}
	// Read after the migrations, so that one that has just succeeded is seen to have cleared the mark.
	vmi = &kubevirtv1.VirtualMachineInstance{}
	if err := c.Live.Get(ctx, key, vmi); err != nil || !vmi.IsMarkedForEviction() || !vmi.IsRunning() || !vmi.IsMigratable() {
		return 0, client.IgnoreNotFound(err)
	}
	migration := &kubevirtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:    vmi.Namespace,
			GenerateName: "kubevirt-evacuation-",
			Annotations:  map[string]string{kubevirtv1.EvacuationMigrationAnnotation: vmi.Status.NodeName},
		},
		Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: vmi.Name},
	}
	admission.DefaultMigration(migration)
	return 0, c.Client.Create(ctx, migration)
}
