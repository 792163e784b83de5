package relocation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// setStatus reports on each claim, and in Ready on whatever most needs attention. It returns every error of the pass.
func (p *pass) setStatus(err error) error {
	if p.selection != nil {
		p.setClaims()
	}
	all := []error{err}
	for _, m := range p.moves {
		if m.err != nil {
			all = append(all, fmt.Errorf("claim %s: %w", m.Claim, m.err))
		}
	}
	all = slices.DeleteFunc(all, func(err error) bool { return err == nil })
	p.report.Set(clusterv1.ReadyCondition, p.readiness(all))
	return errors.Join(all...)
}

func (p *pass) readiness(errs []error) report.Outcome {
	switch {
	case len(errs) > 0:
		return report.Outcome{Err: errs[max(slices.IndexFunc(errs, stalled), 0)]}
	case p.selection == nil:
		return report.Outcome{}
	case p.selection.Refusal != "":
		return report.Outcome{Err: problem.Stalled(infrav1.ReasonInvalidSelection, "%s. Nothing has moved, and this request will not look again, so make a new one", p.selection.Refusal)}
	}
	for _, v := range p.selection.Volumes {
		if v.Outcome != infrav1.ReasonMoved {
			return report.Outcome{Err: problem.Stalled(v.Outcome, "claim %s: %s", v.Claim, v.Message)}
		}
	}
	return report.Outcome{Reason: infrav1.ReasonMoved, Message: fmt.Sprintf("every claim is Bound in Cluster %s", p.request.Spec.TargetCluster)}
}

func (p *pass) setClaims() {
	var claims []infrav1.RelocatedClaim
	moved := 0
	for i, v := range p.selection.Volumes {
		var m *move
		if p.moves != nil {
			m = p.moves[i]
		}
		claim := p.describe(v, m)
		if claim.Phase == infrav1.PhaseMoved {
			moved++
		}
		claims = append(claims, claim)
	}
	p.request.Status.Claims, p.request.Status.Progress = claims, fmt.Sprintf("%d/%d", moved, len(claims))
}

// describe keeps the last word on a volume that this pass could not look at, or lost a race for.
func (p *pass) describe(v record.Selected, m *move) infrav1.RelocatedClaim {
	claim := infrav1.RelocatedClaim{ClaimReference: v.Claim, Volume: v.Volume, Phase: infrav1.PhasePending, Reason: v.Outcome, Message: v.Message}
	switch {
	case v.Outcome == infrav1.ReasonMoved:
		claim.Phase = infrav1.PhaseMoved
	case v.Outcome != "":
		claim.Phase = infrav1.PhaseFailed
	case m == nil || apierrors.IsConflict(m.err):
		last := p.request.Status.Claims
		if i := slices.IndexFunc(last, func(c infrav1.RelocatedClaim) bool { return c.Volume == v.Volume }); i >= 0 {
			return last[i]
		}
	case m.err == nil:
		claim.Reason, claim.Message = infrav1.ReasonWaitingForOthers, "ready, and moves together with the other claims"
	default:
		cause := cmp.Or(problem.As(m.err), &problem.Problem{Reason: infrav1.ReasonRetrying})
		claim.Phase, claim.Reason, claim.Message = m.phase, cause.Reason, fmt.Sprintf("%.1000s", m.err.Error())
	}
	return claim
}
