package disruption

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// step does what the record says. It returns nil only once the evacuation has ended.
func (p *pass) step(ctx context.Context) error {
	switch {
	case !p.record.Open():
		return nil
	case !p.owner.DeletionTimestamp.IsZero():
		// Cluster API drains the Node itself now, so even Berth's cordon must stay.
		return problem.Waiting(clusterv1.DeletingReason, "Machine %s is being deleted", p.owner.Name)
	case !p.stays():
		return p.conclude(ctx)
	}
	switch p.record.Step {
	case record.Migrating:
		return p.migrate(ctx)
	case record.Draining:
		return p.drain(ctx)
	case record.Restarting:
		return p.restart(ctx)
	case record.Remediating:
		return p.remediate(ctx)
	default:
		return p.choose(ctx)
	}
}

// stays is true while the VMI that the record is about is still on its host, and is still asked to leave.
func (p *pass) stays() bool {
	return p.sameInstance() && p.state.Evicted() && p.state.Host() == p.record.Host
}

func (p *pass) sameInstance() bool {
	return p.state.VM != nil && p.state.Host() != "" && p.state.VMI.UID == p.record.Instance && p.state.VMI.DeletionTimestamp == nil
}

// enter stores a step and then takes it.
func (p *pass) enter(ctx context.Context, step record.Step) error {
	if err := p.store(ctx, step); err != nil {
		return err
	}
	return p.step(ctx)
}

func (p *pass) store(ctx context.Context, step record.Step) error {
	p.record.Step, p.record.Since = step, metav1.NewMicroTime(p.Clock.Now())
	if err := p.save(ctx); err != nil {
		return err
	}
	count(step)
	ctrl.LoggerFrom(ctx).Info("Began a step of the evacuation", "step", step, "host", p.record.Host, "cause", p.record.Cause)
	return nil
}

// save leaves the machine as it was if it fails, or the report would store the record later, out of turn.
func (p *pass) save(ctx context.Context) error {
	before := p.machine.ObjectMeta.DeepCopy().Annotations
	p.record.Write(p.machine)
	err := p.report.Save(ctx)
	if err != nil {
		p.machine.Annotations = before
	}
	return err
}

// within reports whether the step is younger than the limit, and sees to it that its expiry is noticed. A pause starts
// the count afresh, so that a drain that was not allowed to run does not time out.
func (p *pass) within(limit time.Duration) bool {
	since := p.record.Since.Time
	if paused := meta.FindStatusCondition(p.machine.Status.Conditions, clusterv1.PausedCondition); paused != nil {
		if paused.Status == metav1.ConditionTrue {
			since = p.Clock.Now()
		} else if paused.LastTransitionTime.After(since) {
			since = paused.LastTransitionTime.Time
		}
	}
	return p.report.Before(since.Add(limit))
}
