package disruption

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
	"github.com/capi-berth/berth/internal/site"
)

// setEvacuated takes the error of the last step, which is nil only once the evacuation has ended.
func (p *pass) setEvacuated(err error) {
	outcome := report.Outcome{Err: err}
	switch {
	case err != nil && p.record.Open():
		outcome.Err = fmt.Errorf("leaving host %s%s: %w", p.record.Host, p.cause(), err)
	case err != nil:
	case p.record == nil:
		// Somebody removed the annotation.
		meta.RemoveStatusCondition(&p.machine.Status.Conditions, infrav1.EvacuatedCondition)
	case p.record.Step == record.Migrated:
		outcome.Reason, outcome.Message = infrav1.ReasonMigrated, "the VM migrated off host "+p.record.Host
	case p.record.Step == record.Restarted:
		outcome.Reason, outcome.Message = infrav1.ReasonRestarted, "the VM was restarted to leave host "+p.record.Host+p.cause()
	default:
		outcome.Reason, outcome.Message = infrav1.ReasonInterrupted, "the VM stopped, or is no longer asked to leave host "+p.record.Host
	}
	p.report.Set(infrav1.EvacuatedCondition, outcome)
}

// setFenced takes the error of fence. A guest that may still write is reported ahead of it.
func (p *pass) setFenced(err error) {
	doubted, fenced := p.guests.Find(record.Guest.Doubted), p.guests.Find(record.Guest.Fenced)
	switch countDoubt(client.ObjectKeyFromObject(p.machine), site.ClusterName(p.machine), doubted); {
	case doubted != nil:
		p.report.Set(infrav1.FencedCondition, report.Outcome{Err: problem.Stalled(doubted.Doubt, "%s", fencing.Explain(p.machine.Name, *doubted))})
	case err != nil:
		p.report.Set(infrav1.FencedCondition, report.Outcome{Err: err})
	case fenced != nil:
		reason, message := fencing.Proof(*fenced)
		p.report.Set(infrav1.FencedCondition, report.Outcome{Reason: reason, Message: message})
	default:
		meta.RemoveStatusCondition(&p.machine.Status.Conditions, infrav1.FencedCondition)
	}
}

func reportsFencing(machine *infrav1.KubevirtMachine) bool {
	return meta.FindStatusCondition(machine.Status.Conditions, infrav1.FencedCondition) != nil
}

// cause tells why the VM did not migrate.
func (p *pass) cause() string {
	if p.record.Cause == "" {
		return ""
	}
	return " (" + p.record.Cause + ")"
}
