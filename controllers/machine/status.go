package machine

import (
	"context"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
)

// reportVM derives the status of a machine that has a VM.
func (p *pass) reportVM(ctx context.Context, state vms.State) error {
	status := &p.machine.Status
	status.Host = state.Host()
	if !p.keepsAddresses(state) {
		status.Addresses = state.Addresses(p.machine.Spec.Network)
	}
	if p.staysReady(state) {
		return nil
	}

	err := state.Diagnose(ctx, p.infra)
	status.Ready = err == nil
	if err != nil {
		return p.report.Fail(infrav1.VMProvisionedCondition, err)
	}
	if status.Initialization.Provisioned == nil {
		p.timeProvisioning(state)
	}
	status.Initialization.Provisioned = new(true)
	status.FailureReason, status.FailureMessage = "", ""
	p.report.True(infrav1.VMProvisionedCondition, infrav1.ReasonVMRunning, "")
	return nil
}

// setGone clears what described the VM. Its addresses may be someone else's by now.
func (p *pass) setGone() {
	status := &p.machine.Status
	status.Ready, status.Host, status.Addresses = false, "", nil
}
