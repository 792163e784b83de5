package fencing

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reported"
)

const (
	// taintLead is how long before a host is found silent a taint still counts. A fence can be quicker than Kubernetes, which
	// takes 50 s. An older one is of a host that has run on since.
	taintLead = time.Minute
	// sweeps is how many heartbeats show that virt-handler has ended a guest that has no VMI. The first may come before it has
	// caught up, and the second comes a minute or more later.
	sweeps = 2
	// briefGap is far longer than a VMI is not ready at the end of a migration, or while it shuts down.
	briefGap = 45 * time.Second
	// nodeUnresponsive is virt-controller's reason for failing the VMIs of a host whose heartbeat has stopped.
	nodeUnresponsive = "NodeUnresponsive"
)

// prove looks for proof that a guest no longer runs on one boot. The VMI is the last that is known of it, or nil.
func (f Facts) prove(boot *record.Boot, vmi *instance, live bool) {
	host := f.Hosts[boot.Host]
	switch {
	case !live && f.confirms(boot.Host, vmi):
		boot.Proof = infrav1.ReasonGuestEnded
	case f.Hosts == nil:
	case boot.ID != "" && host.bootID() != "" && host.bootID() != boot.ID:
		boot.Proof = infrav1.ReasonHostRebooted
	case live && host.ready():
		// As for Kubernetes, the taint means nothing on a host that is Ready.
	case host.Tainted.After(boot.Since.Time) && host.Tainted.Add(taintLead).After(host.silentSince(f.Now)):
		boot.Proof = infrav1.ReasonHostOutOfService
	case !host.ready():
		boot.Heartbeats = nil
	case !slices.Contains(boot.Heartbeats, host.heartbeat()):
		if boot.Heartbeats = append(slices.Clip(boot.Heartbeats), host.heartbeat()); len(boot.Heartbeats) > sweeps {
			boot.Heartbeats, boot.Proof = nil, infrav1.ReasonGuestEnded
		}
	}
}

// confirms is true if the host itself has reported the guest's end. Only virt-handler lets a VMI succeed, or fails one whose
// launcher is still there. virt-controller fails one whose launcher is missing, without asking anybody.
func (f Facts) confirms(host string, vmi *instance) bool {
	if vmi == nil || vmi.Status.Phase != kubevirtv1.Failed {
		return vmi != nil && vmi.Status.Phase == kubevirtv1.Succeeded
	}
	return host == vmi.Status.NodeName && (f.Hosts == nil || f.Hosts[host].ready()) &&
		(readiness(vmi).Reason != kubevirtv1.PodNotExistsReason || deletedBeforeStart(vmi)) && vmi.Status.Reason != nodeUnresponsive
}

// deletedBeforeStart is true of a VMI that was deleted before its guest started. virt-handler has no end to report, so the VMI fails
// only once the kubelet has let its launcher go.
func deletedBeforeStart(vmi *instance) bool {
	reached := func(phase kubevirtv1.VirtualMachineInstancePhase) bool {
		return slices.ContainsFunc(vmi.Status.PhaseTransitionTimestamps, func(t kubevirtv1.VirtualMachineInstancePhaseTransitionTimestamp) bool { return t.Phase == phase })
	}
	return vmi.DeletionTimestamp != nil && reached(kubevirtv1.Scheduled) && !reached(kubevirtv1.Running)
}

// answers is true unless the host of a VMI that has not ended is silent.
func (f Facts) answers(vmi *instance) bool {
	if f.Hosts != nil {
		return f.Hosts[vmi.Status.NodeName].ready()
	}
	due := SilentAt(vmi)
	return due.IsZero() || f.Now.Before(due)
}

// SilentAt returns when a VMI whose host cannot be read counts as out of reach, or zero. Kubernetes marks the Pods of a silent
// host not ready, and gives none of the reasons that a kubelet does.
func SilentAt(vmi *instance) time.Time {
	ready := readiness(vmi)
	if !vmi.IsRunning() || ready.Status != corev1.ConditionFalse || ready.Reason == "ContainersNotReady" || ready.Reason == "ReadinessGatesNotReady" {
		return time.Time{}
	}
	return ready.LastTransitionTime.Add(briefGap)
}

func (f Facts) doubt(name string) string {
	switch host := f.Hosts[name]; {
	case f.Hosts == nil:
		return infrav1.ReasonHostUnknown
	case host.Node == nil:
		return infrav1.ReasonHostDeleted
	case !host.ready():
		return infrav1.ReasonHostNotReady
	}
	return infrav1.ReasonEndUnconfirmed
}

func readiness(vmi *instance) kubevirtv1.VirtualMachineInstanceCondition {
	return reported.ByVMI(vmi, kubevirtv1.VirtualMachineInstanceReady)
}

func isReady(vmi *instance) bool { return readiness(vmi).Status == corev1.ConditionTrue }

func (h Host) ready() bool {
	return h.Node != nil && cmp.Or(reported.NodeReady(h.Node).Status, corev1.ConditionTrue) == corev1.ConditionTrue
}

func (h Host) silentSince(now time.Time) time.Time {
	if h.Node == nil || h.ready() {
		return now
	}
	return reported.NodeReady(h.Node).LastTransitionTime.Time
}

func (h Host) bootID() string {
	if h.Node == nil {
		return ""
	}
	return h.Node.Status.NodeInfo.BootID
}

func (h Host) heartbeat() string { return h.Node.Annotations[kubevirtv1.VirtHandlerHeartbeat] }
