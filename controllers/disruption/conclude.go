package disruption

import (
	"context"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// conclude undoes what the step did, now that the VMI has left the host, has ended, or is no longer asked to leave.
func (p *pass) conclude(ctx context.Context) error {
	ending := record.Interrupted
	if p.sameInstance() && p.state.Host() != p.record.Host {
		ending = record.Migrated
	}
	var err error
	switch p.record.Step {
	case record.Migrating:
		if p.sameInstance() && ending == record.Interrupted {
			_, err = p.migration().Abort(ctx)
		}
	case record.Draining, record.Restarting:
		if !p.sameInstance() {
			ending, err = record.Restarted, p.awaitReturn(ctx)
		}
		if err == nil {
			err = p.uncordon(ctx)
		}
	case record.Remediating:
		if !p.sameInstance() {
			// The very restart that was to be avoided has happened.
			return problem.Waiting(infrav1.ReasonRemediating, "the VM was stopped, and Machine %s still waits to be replaced", p.owner.Name)
		}
		err = p.withdrawRemediation(ctx, evacuationSignature)
	}
	if err != nil {
		return err
	}
	return p.enter(ctx, ending)
}
