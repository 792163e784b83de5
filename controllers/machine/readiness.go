package machine

import (
	"time"

	"github.com/capi-berth/berth/cloudprovider/vms"
)

// staysReady is true while a machine that was ready is in a gap too brief to report. A health check with a short
// timeout would otherwise replace a machine for having migrated.
func (p *pass) staysReady(state vms.State) bool {
	return p.inGrace(state.ReadyGrace(time.Now()))
}

// keepsAddresses is true while a machine that was ready reports no address, and is expected to have them back soon.
func (p *pass) keepsAddresses(state vms.State) bool {
	return p.inGrace(state.AddressGrace(time.Now()))
}

func (p *pass) inGrace(left time.Duration) bool {
	if !p.machine.Status.Ready {
		return false
	}
	p.report.RevisitIn(left)
	return left > 0
}
