package virt

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// PodScheduled is the launcher's condition, which the VMI repeats while it is false.
const PodScheduled = kubevirtv1.VirtualMachineInstanceConditionType(corev1.PodScheduled)

// ReasonClaimNotFound is the reason of a VMI's Synchronized condition while a claim is missing.
const ReasonClaimNotFound = "FailedPvcNotFound"

// Condition returns one of the VMI's conditions, or an empty one. The VMI may be nil.
func Condition(vmi *kubevirtv1.VirtualMachineInstance, kind kubevirtv1.VirtualMachineInstanceConditionType) kubevirtv1.VirtualMachineInstanceCondition {
	if vmi != nil {
		for _, c := range vmi.Status.Conditions {
			if c.Type == kind {
				return c
			}
		}
	}
	return kubevirtv1.VirtualMachineInstanceCondition{}
}

// SetCondition sets a condition, and keeps its time unless its status changes.
func SetCondition(vmi *kubevirtv1.VirtualMachineInstance, kind kubevirtv1.VirtualMachineInstanceConditionType, holds bool, reason, message string) {
	status := corev1.ConditionFalse
	if holds {
		status = corev1.ConditionTrue
	}
	if Condition(vmi, kind).Status != status {
		RemoveCondition(vmi, kind)
		vmi.Status.Conditions = append(vmi.Status.Conditions,
			kubevirtv1.VirtualMachineInstanceCondition{Type: kind, Status: status, LastTransitionTime: metav1.Now()})
	}
	c := first(vmi.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool { return c.Type == kind })
	c.Reason, c.Message = reason, message
}

// RemoveCondition removes a condition.
func RemoveCondition(vmi *kubevirtv1.VirtualMachineInstance, kind kubevirtv1.VirtualMachineInstanceConditionType) {
	vmi.Status.Conditions = slices.DeleteFunc(vmi.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool { return c.Type == kind })
}

// Migrating reports whether memory is being copied. A migration that is still scheduling does not count.
func Migrating(vmi *kubevirtv1.VirtualMachineInstance) bool {
	if vmi == nil || vmi.Status.MigrationState == nil {
		return false
	}
	return vmi.Status.MigrationState.StartTimestamp != nil && vmi.Status.MigrationState.EndTimestamp == nil
}
