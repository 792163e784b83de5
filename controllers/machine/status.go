package machine

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/mobility"
)

// findings are what a pass came to. A step that it did not take leaves its zero value.
type findings struct {
	ownerErr error
	infra    report.Outcome
	vms.State
	// running says why the VM is not there, does not run, or is not gone yet.
	running                  report.Outcome
	upToDate, topology, node report.Outcome
	placement                *record.Placement
	bootstrapErr             error
	// mobility is nil while the VM does not run.
	mobility    *migrations.Mobility
	mobilityErr error
}

func (p *pass) setStatus() {
	p.setVM()
	p.report.Set(infrav1.InfraReachableCondition, p.found.infra)
	p.setVMProvisioned()
	p.report.SetWarning(infrav1.VMUpToDateCondition, p.found.upToDate)
	p.setTopologyResolved()
	p.setBootstrapExecSucceeded()
	if p.found.mobility != nil {
		p.setVolumesHotpluggable()
		p.setVMLiveMigratable()
		p.setVolumesFollowVM()
	}
	// Health checks act on Ready, so it follows the VM alone: an unreachable cluster must not get machines replaced.
	p.report.Summarize(infrav1.VMProvisionedCondition)
	p.delayRoutineStatus()
}

func (p *pass) setVM() {
	found, status := &p.found, &p.machine.Status
	switch {
	case found.infra.Reason == "" || found.infra.Err != nil:
	case found.VM == nil:
		status.Host, status.Addresses = "", nil // Its addresses may be someone else's by now.
	default:
		status.Host, status.LastMigration = found.Host(), cmp.Or(found.LastMigration(), status.LastMigration)
		if !found.Silent() || len(status.Addresses) == 0 {
			status.Addresses = found.Addresses(p.machine.Spec.Network)
		}
	}
}

// inGrace is true while a machine that was ready is in a gap too brief to report. A health check with a short timeout
// would otherwise replace a machine for having migrated.
func (p *pass) inGrace(left time.Duration) bool {
	return p.machine.Status.Ready && left > 0 && p.report.Before(p.Clock.Now().Add(left))
}

func (p *pass) setVMProvisioned() {
	running, status := p.found.running, &p.machine.Status
	// Once there is a VM, what kept the pass from it says nothing about it.
	if p.machine.Spec.ProviderID == "" {
		running.Err = cmp.Or(p.found.ownerErr, p.found.infra.Err, running.Err)
	}
	switch p.report.Set(infrav1.VMProvisionedCondition, running); {
	case running.Err != nil:
		status.Ready = false
	case running.Reason != "":
		if status.Initialization.Provisioned == nil {
			p.timeProvisioning(p.found.State)
		}
		status.Ready, status.Initialization.Provisioned, status.FailureReason, status.FailureMessage = true, new(true), "", ""
	}
}

func (p *pass) setTopologyResolved() {
	if p.found.placement != nil {
		p.machine.Status.FailureDomain = p.found.placement.Zone
	}
	p.report.Set(infrav1.TopologyResolvedCondition, p.found.topology)
}

func (p *pass) setBootstrapExecSucceeded() {
	node, status := p.found.node, &p.machine.Status
	switch cause := problem.As(node.Err); {
	case node.Err == nil:
		status.NodeUpdated = status.NodeUpdated || node.Reason != ""
	case status.NodeUpdated && (cause == nil || tenants.Away(node.Err)):
		return // A tenant that does not answer has not lost the Node.
	case cause != nil && cause.Reason == infrav1.ReasonWaitingForNode && p.expectsNodeSoon():
		return
	}
	p.report.Set(infrav1.BootstrapExecSucceededCondition, node)
}

func (p *pass) setVolumesHotpluggable() {
	var err error
	switch {
	case p.found.VMI.Spec.Domain.Devices.DisableHotplug:
		err = problem.Stalled(infrav1.ReasonHotplugDisabled,
			"the VM can take no volume of the tenant's; replace the machine from a template without disableHotplug, whose preference has no preferredDisableHotplug")
	case ptr.Deref(p.found.VM.Spec.UpdateVolumesStrategy, "") == kubevirtv1.UpdateVolumesStrategyMigration:
		err = problem.Stalled(infrav1.ReasonUpdateVolumesStrategy,
			"the VM's updateVolumesStrategy is Migration, so no volume of the tenant's reaches or leaves it unless KubeVirt has the gate HotplugVolumes; "+
				"remove the strategy from the VM, and from the template for later ones")
	}
	p.report.SetWarning(infrav1.VolumesHotpluggableCondition, report.Outcome{Err: err, Reason: infrav1.ReasonHotpluggable})
}

// setVMLiveMigratable keeps the last word while KubeVirt has yet to make up its mind.
func (p *pass) setVMLiveMigratable() {
	var outcome report.Outcome
	switch verdict := p.found.mobility.Migration(); verdict.Status {
	case metav1.ConditionTrue:
		outcome.Reason = verdict.Reason
	case metav1.ConditionFalse:
		// Many VMs are not meant to migrate, so this is no warning.
		outcome.Err = problem.Waiting(verdict.Reason, "%s", verdict.Message)
	}
	p.report.Set(infrav1.VMLiveMigratableCondition, outcome)
}

func (p *pass) setVolumesFollowVM() {
	var err error
	switch confined, denied := p.found.mobility.Confined(), p.found.mobility.Denied; {
	case len(confined) > 0:
		err = problem.Stalled(infrav1.ReasonVolumeConfined,
			"the VM may move to hosts that are out of reach of %s; Berth's own migrations avoid them, but others can fail, "+
				"so move the data to a class that the bridge offers", mobility.Describe(confined))
	case denied != "":
		err = problem.Stalled(infrav1.ReasonPermissionDenied, "to tell how far hot-plugged volumes reach, the infra credential needs permission to %s", denied)
	}
	p.report.SetWarning(infrav1.VolumesFollowVMCondition, report.Outcome{Err: err, Reason: infrav1.ReasonVolumesFollow})
}
