package machine

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// routineGracePeriod is how long a step that every new machine goes through may take before it is reported as a wait. Its first
// seconds bring a burst of them, and each would cost a write here, an Event, and more writes in Cluster API.
const routineGracePeriod = 10 * time.Second

var routineReasons = []string{
	infrav1.ReasonWaitingForMachine, infrav1.ReasonWaitingForBootstrapData, infrav1.ReasonDVPending, infrav1.ReasonDVNotReady, infrav1.ReasonVMNotReady,
}

// delayRoutineStatus keeps back the first status of a machine that is on its usual way.
func (p *pass) delayRoutineStatus() {
	ready := meta.FindStatusCondition(p.machine.Status.Conditions, clusterv1.ReadyCondition)
	if ready.Status == metav1.ConditionFalse && slices.Contains(routineReasons, ready.Reason) {
		began := p.machine.CreationTimestamp
		if p.found.VM != nil {
			began = p.found.VM.CreationTimestamp
		}
		p.report.DelayFirstStatus(began.Add(routineGracePeriod))
	}
}

// expectsNodeSoon is true while the VM has only just begun to run, and nothing has been said about its Node.
func (p *pass) expectsNodeSoon() bool {
	conditions := p.machine.Status.Conditions
	running := meta.FindStatusCondition(conditions, infrav1.VMProvisionedCondition)
	if running == nil || running.Status != metav1.ConditionTrue || meta.FindStatusCondition(conditions, infrav1.BootstrapExecSucceededCondition) != nil {
		return false
	}
	return p.report.Before(running.LastTransitionTime.Add(routineGracePeriod))
}
