package vm

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (c *Controller) updateStatus(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance, failure error) error {
	backings, err := virt.Backings(ctx, c.Client, vm.Namespace, &vm.Spec.Template.Spec)
	if err != nil {
		return err
	}
	before, status := vm.DeepCopy(), &vm.Status
	status.Created = vmi != nil
	status.Ready = virt.Condition(vmi, kubevirtv1.VirtualMachineInstanceReady).Status == corev1.ConditionTrue
	status.DesiredGeneration, status.ObservedGeneration = vm.Generation, vm.Generation
	status.VolumeRequests = pendingVolumeRequests(vm)
	status.StateChangeRequests = pendingStateChanges(status.StateChangeRequests, vmi)
	// RerunOnFailure counts as applied only once it has started a VMI, since it starts one only once.
	if vmi != nil || strategy(vm) != kubevirtv1.RunStrategyRerunOnFailure {
		status.RunStrategy = strategy(vm)
	}
	status.Conditions = conditions(vm, vmi, failure)
	status.PrintableStatus = printable(vm, vmi, backings)
	return loop.SaveStatus(ctx, c.Client, before, vm)
}

// conditions repeats the VMI's, and adds the VM's own.
func conditions(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance, failure error) []kubevirtv1.VirtualMachineCondition {
	var all []kubevirtv1.VirtualMachineCondition
	add := func(kind kubevirtv1.VirtualMachineConditionType, status corev1.ConditionStatus, reason, message string) {
		since := metav1.Now()
		for _, old := range vm.Status.Conditions {
			if old.Type == kind && old.Status == status {
				since = old.LastTransitionTime
			}
		}
		all = append(all, kubevirtv1.VirtualMachineCondition{Type: kind, Status: status, Reason: reason, Message: message, LastTransitionTime: since})
	}
	if failure != nil {
		add(kubevirtv1.VirtualMachineFailure, corev1.ConditionTrue, "FailedCreate", failure.Error())
	}
	if vmi == nil {
		add(kubevirtv1.VirtualMachineReady, corev1.ConditionFalse, "VMINotExists", "VMI does not exist")
		return all
	}
	if virt.Condition(vmi, kubevirtv1.VirtualMachineInstanceReady).Status == "" {
		add(kubevirtv1.VirtualMachineReady, corev1.ConditionFalse, "VMIConditionMissing", "VMI is missing the Ready condition")
	}
	for _, c := range vmi.Status.Conditions {
		add(kubevirtv1.VirtualMachineConditionType(c.Type), c.Status, c.Reason, c.Message)
	}
	if vmi.Annotations[startedFrom] != fingerprint(vm) {
		add(kubevirtv1.VirtualMachineRestartRequired, corev1.ConditionTrue, "", "a non-live-updatable field was changed in the template spec")
	}
	return all
}

// printable is the first state that applies, in KubeVirt's order.
func printable(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance, backings map[string]virt.Backing) kubevirtv1.VirtualMachinePrintableStatus {
	var broken, provisioning, unbound bool
	for _, backing := range backings {
		unbound = unbound || backing.Claim != nil && backing.Claim.Status.Phase != corev1.ClaimBound
		if dv := backing.DataVolume; dv != nil {
			broken = broken || dv.Status.Phase == cdiv1.Failed || cdi.Condition(dv, cdiv1.DataVolumeRunning).Reason == "Error"
			provisioning = provisioning || !backing.Usable() && !backing.NeedsConsumer()
		}
	}
	alive := vmi != nil && !vmi.IsFinal()
	switch {
	case vm.DeletionTimestamp != nil:
		return kubevirtv1.VirtualMachineStatusTerminating
	case alive && (vmi.DeletionTimestamp != nil || wantsStop(vm, vmi)):
		return kubevirtv1.VirtualMachineStatusStopping
	case virt.Migrating(vmi):
		return kubevirtv1.VirtualMachineStatusMigrating
	case alive && vmi.IsRunning():
		return kubevirtv1.VirtualMachineStatusRunning
	case virt.Condition(vmi, kubevirtv1.VirtualMachineInstanceSynchronized).Reason == virt.ReasonClaimNotFound:
		return kubevirtv1.VirtualMachineStatusPvcNotFound
	case broken:
		return kubevirtv1.VirtualMachineStatusDataVolumeError
	case virt.Condition(vmi, virt.PodScheduled).Reason == corev1.PodReasonUnschedulable:
		return kubevirtv1.VirtualMachineStatusUnschedulable
	case provisioning:
		return kubevirtv1.VirtualMachineStatusProvisioning
	case unbound && (alive || wantsStart(vm)):
		return kubevirtv1.VirtualMachineStatusWaitingForVolumeBinding
	case alive:
		return kubevirtv1.VirtualMachineStatusStarting
	}
	return kubevirtv1.VirtualMachineStatusStopped
}
