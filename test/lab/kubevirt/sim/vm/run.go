package vm

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func strategy(vm *kubevirtv1.VirtualMachine) kubevirtv1.VirtualMachineRunStrategy {
	strategy, _ := vm.RunStrategy() // It fails only on what admission refuses.
	return strategy
}

// wantsStart says whether a VM that has no VMI should get one.
func wantsStart(vm *kubevirtv1.VirtualMachine) bool {
	requested := slices.ContainsFunc(vm.Status.StateChangeRequests, func(r kubevirtv1.VirtualMachineStateChangeRequest) bool {
		return r.Action == kubevirtv1.StartRequest
	})
	switch strategy(vm) {
	case kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyOnce:
		return true
	case kubevirtv1.RunStrategyRerunOnFailure:
		return requested || vm.Status.RunStrategy != kubevirtv1.RunStrategyRerunOnFailure
	case kubevirtv1.RunStrategyManual:
		return requested
	}
	return false
}

func wantsStop(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) bool {
	requested := slices.ContainsFunc(vm.Status.StateChangeRequests, func(r kubevirtv1.VirtualMachineStateChangeRequest) bool {
		return stops(r, vmi)
	})
	switch strategy(vm) {
	case kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyRerunOnFailure:
		return requested || vmi.IsFinal()
	case kubevirtv1.RunStrategyManual:
		return requested
	}
	return strategy(vm) == kubevirtv1.RunStrategyHalted
}

func stops(request kubevirtv1.VirtualMachineStateChangeRequest, vmi *kubevirtv1.VirtualMachineInstance) bool {
	return request.Action == kubevirtv1.StopRequest && vmi != nil && request.UID != nil && *request.UID == vmi.UID
}

// pendingStateChanges drops the requests at the head of the queue that have been carried out.
func pendingStateChanges(requests []kubevirtv1.VirtualMachineStateChangeRequest, vmi *kubevirtv1.VirtualMachineInstance) []kubevirtv1.VirtualMachineStateChangeRequest {
	started := vmi != nil && vmi.DeletionTimestamp == nil && !vmi.IsFinal()
	for i, request := range requests {
		if stops(request, vmi) || request.Action == kubevirtv1.StartRequest && !started {
			return requests[i:]
		}
	}
	return nil
}

func (c *Controller) start(ctx context.Context, vm *kubevirtv1.VirtualMachine) error {
	vmi, err := c.render(ctx, vm)
	if err == nil {
		err = admission.CheckVMI(vmi)
	}
	if err == nil {
		err = loop.Create(ctx, c.Client, vmi)
	}
	if err != nil {
		return fmt.Errorf("failure while starting VMI: %w", err)
	}
	return nil
}

func (c *Controller) stop(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
	if strategy(vm) == kubevirtv1.RunStrategyRerunOnFailure && vmi.Status.Phase == kubevirtv1.Failed && len(vm.Status.StateChangeRequests) == 0 {
		before := vm.DeepCopy()
		vm.Status.StateChangeRequests = []kubevirtv1.VirtualMachineStateChangeRequest{{Action: kubevirtv1.StartRequest}}
		if err := loop.SaveStatus(ctx, c.Client, before, vm); err != nil {
			return err
		}
	}
	return loop.Delete(ctx, c.Client, vmi)
}

// render returns the VMI that the VM would start now. Its labels are the template's, not the VM's.
func (c *Controller) render(ctx context.Context, vm *kubevirtv1.VirtualMachine) (*kubevirtv1.VirtualMachineInstance, error) {
	template := vm.Spec.Template.DeepCopy()
	vmi := &kubevirtv1.VirtualMachineInstance{ObjectMeta: ownedMeta(vm, vm.Name, template.ObjectMeta), Spec: template.Spec}
	metav1.SetMetaDataAnnotation(&vmi.ObjectMeta, startedFrom, fingerprint(vm))
	size, err := virt.Instancetype(ctx, c.Client, vm)
	if err != nil {
		return nil, err
	}
	preference, err := virt.Preference(ctx, c.Client, vm)
	if err != nil {
		return nil, err
	}
	config, err := virt.ReadConfig(ctx, c.Client)
	if err != nil {
		return nil, err
	}
	virt.ApplyPreference(&vmi.Spec, preference)
	admission.DefaultVMI(config, vmi)
	return vmi, virt.ApplyInstancetype(&vmi.Spec, size)
}
