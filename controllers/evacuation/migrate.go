package evacuation

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// abortPatience is how long past its timeout a cancelled migration may take to end. One in post-copy cannot be cancelled.
const abortPatience = 2 * time.Minute

func (p *pass) migration() migrations.Migration {
	return migrations.Migration{Infra: p.infra, VMI: p.state.VMI, Name: p.record.Migration}
}

func (p *pass) migrate(ctx context.Context) error {
	survey, err := p.surveyor.Survey(ctx, p.infra, p.state)
	if err != nil {
		return err
	}
	timeout := p.policy.MigrationTimeout()
	if obstacle := p.migrationObstacle(survey); obstacle != "" {
		return p.giveUp(ctx, obstacle)
	}
	if !p.within(timeout) {
		return p.giveUp(ctx, fmt.Sprintf("no migration finished within %s", timeout))
	}
	if verdict := survey.Migration(); verdict.Status == metav1.ConditionUnknown {
		return problem.Waiting(infrav1.ReasonMigrating, "waiting to migrate: %s", verdict.Message)
	}

	err = p.migration().Run(ctx, survey.TargetSelector())
	if failure, ok := errors.AsType[migrations.Failure](err); ok {
		return p.giveUp(ctx, string(failure))
	}
	if problem.Transient(err) != nil {
		// As an error it would be retried with a backoff that can outgrow the timeout.
		p.report.RevisitIn(firstRetry)
		return problem.Waiting(infrav1.ReasonMigrating, "trying again to migrate: %v", err)
	}
	return err
}

// giveUp chooses anew, once the migration can no longer move the VM.
func (p *pass) giveUp(ctx context.Context, cause string) error {
	over, err := p.migration().Abort(ctx)
	if !over && p.within(p.policy.MigrationTimeout()+abortPatience) {
		if err != nil {
			return err
		}
		return problem.Waiting(infrav1.ReasonMigrating, "cancelling migration %s, as %s", p.record.Migration, cause)
	}
	// It may have succeeded at the last moment, which the mirror of VMIs is yet to show.
	vmi, err := p.infra.VMIs().Fetch(ctx, p.machine.Name)
	if err != nil {
		return err
	}
	if vmi.Status.NodeName != p.record.Host {
		return problem.Waiting(infrav1.ReasonMigrating, "the VM has just moved")
	}
	p.record.Cause = cause
	return p.enter(ctx, record.Choosing)
}
