package infracluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// sightingsLast gives a reconciler that is held up the time to store what it needs of one.
const sightingsLast = time.Hour

// notice remembers the states that prove a guest's end. They may last only until the next event, which no reconcile need see.
func (c *kindCache) notice(obj client.Object) {
	switch obj := obj.(type) {
	case *corev1.Node:
		if outOfService(obj) {
			c.sightings.Set(obj.Name, time.Now(), sightingsLast)
		}
	case *kubevirtv1.VirtualMachineInstance:
		if _, seen := c.sightings.Get(obj.UID); obj.IsFinal() && !seen {
			c.sightings.Set(obj.UID, ending(obj), sightingsLast)
		}
	}
}

func outOfService(host *corev1.Node) bool {
	return slices.ContainsFunc(host.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService })
}

func ending(vmi *kubevirtv1.VirtualMachineInstance) *kubevirtv1.VirtualMachineInstance {
	status := &vmi.Status
	return &kubevirtv1.VirtualMachineInstance{
		ObjectMeta: metav1.ObjectMeta{UID: vmi.UID, DeletionTimestamp: vmi.DeletionTimestamp},
		Spec:       kubevirtv1.VirtualMachineInstanceSpec{Volumes: vmi.Spec.Volumes},
		Status: kubevirtv1.VirtualMachineInstanceStatus{
			Phase: status.Phase, Reason: status.Reason, Conditions: status.Conditions, PhaseTransitionTimestamps: status.PhaseTransitionTimestamps,
			NodeName: status.NodeName, MigrationState: status.MigrationState, VolumeStatus: status.VolumeStatus,
		},
	}
}

// Ending returns how and where a VMI ended and which volumes it had, as the watch first showed that, or nil.
func (i *Access) Ending(vmi types.UID) *kubevirtv1.VirtualMachineInstance {
	seen, _ := i.cacheOf(i.VMIs().kind).sightings.Get(vmi)
	first, _ := seen.(*kubevirtv1.VirtualMachineInstance)
	return first
}

// LastOutOfService returns when a host last had the out-of-service taint, or zero. Its Node may be nil.
func (i *Access) LastOutOfService(name string, host *corev1.Node) time.Time {
	if host != nil && outOfService(host) {
		return time.Now()
	}
	seen, _ := i.cacheOf(i.Hosts().kind).sightings.Get(name)
	last, _ := seen.(time.Time)
	return last
}
