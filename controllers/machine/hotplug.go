package machine

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/problem"
)

// reportHotplug warns of the settings that keep volumes from a running VM. It says nothing of a machine that never had one.
func (p *pass) reportHotplug(state vms.State) {
	const condition = infrav1.VolumesHotpluggableCondition
	switch {
	case state.VMI.Spec.Domain.Devices.DisableHotplug:
		_ = p.report.Fail(condition, problem.Stalled(infrav1.ReasonHotplugDisabled,
			"the VM can take no volume of the tenant's; remove disableHotplug from its template, or preferredDisableHotplug from its preference"))
	case state.VM != nil && ptr.Deref(state.VM.Spec.UpdateVolumesStrategy, "") == kubevirtv1.UpdateVolumesStrategyMigration:
		_ = p.report.Fail(condition, problem.Stalled(infrav1.ReasonUpdateVolumesStrategy,
			"the VM's updateVolumesStrategy is Migration, so no volume of the tenant's reaches or leaves it unless KubeVirt has the gate HotplugVolumes; remove the strategy"))
	case meta.FindStatusCondition(p.machine.Status.Conditions, condition) != nil:
		p.report.True(condition, infrav1.ReasonHotpluggable, "")
	}
}
