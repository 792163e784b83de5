// Package reported finds the conditions of kinds that have a type of their own for them.
package reported

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)

// ByVMI returns a condition of a VMI, which may be nil, or the zero value.
func ByVMI(vmi *kubevirtv1.VirtualMachineInstance, kind kubevirtv1.VirtualMachineInstanceConditionType) (none kubevirtv1.VirtualMachineInstanceCondition) {
	if vmi == nil {
		return none
	}
	return first(vmi.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceCondition) bool { return c.Type == kind })
}

// ByDataVolume returns a condition of a DataVolume, or the zero value.
func ByDataVolume(dv *cdiv1.DataVolume, kind cdiv1.DataVolumeConditionType) cdiv1.DataVolumeCondition {
	return first(dv.Status.Conditions, func(c cdiv1.DataVolumeCondition) bool { return c.Type == kind })
}

// NodeReady returns a Node's condition Ready, or the zero value.
func NodeReady(node *corev1.Node) corev1.NodeCondition {
	return first(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
}

func first[T any](items []T, wanted func(T) bool) (none T) {
	if i := slices.IndexFunc(items, wanted); i >= 0 {
		return items[i]
	}
	return none
}
