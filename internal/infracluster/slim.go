package infracluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// slim drops what only the making of a VM and an attach read. VMs and VMIs are most of the manager's memory.
func slim(obj client.Object) {
	switch obj := obj.(type) {
	case *kubevirtv1.VirtualMachine:
		for i, template := range obj.Spec.DataVolumeTemplates {
			obj.Spec.DataVolumeTemplates[i] = kubevirtv1.DataVolumeTemplateSpec{ObjectMeta: metav1.ObjectMeta{Name: template.Name}}
		}
		if template := obj.Spec.Template; template != nil {
			*template = kubevirtv1.VirtualMachineInstanceTemplateSpec{Spec: whereabouts(&template.Spec)}
		}
	case *kubevirtv1.VirtualMachineInstance:
		spec := whereabouts(&obj.Spec)
		domain := &obj.Spec.Domain
		spec.EvictionStrategy, spec.Networks = obj.Spec.EvictionStrategy, obj.Spec.Networks
		spec.Domain = kubevirtv1.DomainSpec{Devices: domain.Devices, Machine: domain.Machine, Memory: domain.Memory}
		if domain.Memory == nil || domain.Memory.Guest == nil {
			spec.Domain.Resources = domain.Resources
		}
		obj.Spec = spec
	}
}

// whereabouts keeps what decides which hosts a VM can run on.
func whereabouts(spec *kubevirtv1.VirtualMachineInstanceSpec) kubevirtv1.VirtualMachineInstanceSpec {
	kept := kubevirtv1.VirtualMachineInstanceSpec{Volumes: spec.Volumes, NodeSelector: spec.NodeSelector}
	if spec.Affinity != nil {
		kept.Affinity = &corev1.Affinity{NodeAffinity: spec.Affinity.NodeAffinity}
	}
	return kept
}

// trimToName does not even keep the type, as an empty VMI is several times the size.
func trimToName(obj client.Object) client.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), ResourceVersion: obj.GetResourceVersion()}}
}

// trimHost keeps what decides whether a VM can start on a host, and whether one may still be running there.
func trimHost(obj client.Object) client.Object {
	node := obj.(*corev1.Node)
	kept := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: node.Name, ResourceVersion: node.ResourceVersion, Labels: node.Labels},
		Spec:       corev1.NodeSpec{Unschedulable: node.Spec.Unschedulable, Taints: node.Spec.Taints},
		Status:     corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID}},
	}
	if heartbeat, ok := node.Annotations[kubevirtv1.VirtHandlerHeartbeat]; ok {
		kept.Annotations = map[string]string{kubevirtv1.VirtHandlerHeartbeat: heartbeat}
	}
	for _, c := range node.Status.Conditions {
		if c.Type == corev1.NodeReady {
			kept.Status.Conditions = []corev1.NodeCondition{{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime}}
		}
	}
	return kept
}

// sameHost leaves out the heartbeat, which would wake every reader once a minute for each host, and the labels that nobody heeds.
func (l *hostLabels) sameHost(before, after *corev1.Node) bool {
	return !l.differ(before.Labels, after.Labels) && equality.Semantic.DeepEqual(before.Spec, after.Spec) && equality.Semantic.DeepEqual(before.Status, after.Status)
}
