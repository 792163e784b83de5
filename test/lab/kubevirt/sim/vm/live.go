package vm

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// startedFrom holds, on a VMI, the fingerprint that its VM had. KubeVirt keeps a ControllerRevision instead.
const startedFrom = "lab.berth.cluster.x-k8s.io/started-from"

// fingerprint covers the part of a VM's template that only a restart can apply.
func fingerprint(vm *kubevirtv1.VirtualMachine) string {
	spec := vm.Spec.Template.Spec.DeepCopy()
	spec.NodeSelector, spec.Affinity, spec.Tolerations = nil, nil, nil
	for _, volume := range virt.Hotplugged(spec) {
		virt.Unplug(spec, volume.Name)
	}
	encoded, _ := json.Marshal(spec) // It was decoded from JSON.
	return virt.Digest(string(encoded))
}

// applyVolumeRequests carries the requests out on the VMI and then on the template. The status drops them afterwards.
func (c *Controller) applyVolumeRequests(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
	before, running := vm.DeepCopy(), vmi.DeepCopy()
	for _, request := range vm.Status.VolumeRequests {
		virt.ApplyRequest(&vm.Spec.Template.Spec, request)
		if running != nil {
			virt.ApplyRequest(&running.Spec, request)
		}
	}
	if vmi != nil && vmi.DeletionTimestamp == nil && !equality.Semantic.DeepEqual(vmi.Spec, running.Spec) {
		if !vmi.IsRunning() {
			*vm = *before
			return nil // The requests wait until it runs, or is gone.
		}
		if err := loop.Save(ctx, c.Client, vmi, running); err != nil {
			return err
		}
		*vmi = *running
	}
	return loop.Save(ctx, c.Client, before, vm)
}

func pendingVolumeRequests(vm *kubevirtv1.VirtualMachine) []kubevirtv1.VirtualMachineVolumeRequest {
	var pending []kubevirtv1.VirtualMachineVolumeRequest
	for _, request := range vm.Status.VolumeRequests {
		add, remove, spec := request.AddVolumeOptions, request.RemoveVolumeOptions, &vm.Spec.Template.Spec
		if add != nil && virt.FindVolume(spec, add.Name) == nil || remove != nil && virt.FindVolume(spec, remove.Name) != nil {
			pending = append(pending, request)
		}
	}
	return pending
}

// updateLive passes on to the VMI the template's placement and, under the declarative gate, its hot-plugged volumes.
func (c *Controller) updateLive(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
	config, err := virt.ReadConfig(ctx, c.Client)
	if err != nil || vmi.IsFinal() {
		return err
	}
	before, template := vmi.DeepCopy(), vm.Spec.Template.Spec.DeepCopy()
	if !virt.Migrating(vmi) {
		vmi.Spec.Affinity, vmi.Spec.Tolerations = template.Affinity, template.Tolerations
		if vm.Spec.Instancetype == nil || template.NodeSelector != nil {
			vmi.Spec.NodeSelector = template.NodeSelector
		}
	}
	// Under this strategy KubeVirt takes any change of the template's volumes for a request to move their data.
	movesData := ptr.Deref(vm.Spec.UpdateVolumesStrategy, "") == kubevirtv1.UpdateVolumesStrategyMigration
	if config.Declarative() && vmi.IsRunning() && !movesData {
		declareVolumes(template, vmi)
		if err := admission.CheckHotplug(before, vmi); err != nil {
			return err
		}
	}
	return loop.Save(ctx, c.Client, before, vmi)
}

func declareVolumes(template *kubevirtv1.VirtualMachineInstanceSpec, vmi *kubevirtv1.VirtualMachineInstance) {
	for _, volume := range virt.Hotplugged(&vmi.Spec) {
		if !equality.Semantic.DeepEqual(virt.FindVolume(template, volume.Name), &volume) {
			virt.Unplug(&vmi.Spec, volume.Name)
		}
	}
	for _, volume := range virt.Hotplugged(template) {
		// A volume that is still on its way out is added again only once it is gone.
		if virt.FindVolumeStatus(vmi, volume.Name) == nil {
			virt.Plug(&vmi.Spec, volume, virt.FindDisk(template, volume.Name))
		}
	}
}
