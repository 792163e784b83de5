package disruption

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/hardware"
)

const (
	// abortTimeout is how long a cancelled migration may take to end. One whose target is being prepared ends only when
	// that gives up, after five and a half minutes, and one in post-copy cannot be cancelled.
	abortTimeout = 6 * time.Minute
	// timePerGiB is what KubeVirt allows for copying memory, unless it is configured otherwise.
	timePerGiB = 150 * time.Second
)

func (p *pass) migration() migrations.Migration {
	return migrations.Migration{Infra: p.infra, VMI: p.state.VMI, Name: p.record.Migration}
}

func (p *pass) migrate(ctx context.Context) error {
	if p.record.Cause != "" {
		return p.cancel(ctx)
	}
	instance, err := p.mobility.Read(ctx, p.infra, p.state)
	if err != nil {
		return err
	}
	if obstacle := p.migrationObstacle(instance); obstacle != "" {
		return p.giveUp(ctx, obstacle)
	}
	if err := p.followQueue(ctx); err != nil {
		return err
	}
	if cause := p.overdue(); cause != "" {
		return p.giveUp(ctx, cause)
	}
	if verdict := instance.Migration(); verdict.Status == metav1.ConditionUnknown {
		return problem.Waiting(infrav1.ReasonMigrating, "waiting to migrate: %s", verdict.Message)
	}

	err = p.migration().Run(ctx, instance.TargetSelector())
	if failure, ok := errors.AsType[migrations.Failure](err); ok {
		p.record.Failed = true
		return p.giveUp(ctx, string(failure))
	}
	if denial, ok := errors.AsType[migrations.Denial](err); ok {
		return p.giveUp(ctx, string(denial))
	}
	if problem.Transient(err) != nil {
		// As an error it would be retried with a backoff that can outgrow the timeout.
		p.report.RevisitIn(firstRetry)
		return problem.Waiting(infrav1.ReasonMigrating, "trying again to migrate: %v", err)
	}
	return err
}

// followQueue starts the step's clock afresh when the migration enters KubeVirt's queue, when that moves, and when the
// migration leaves it.
func (p *pass) followQueue(ctx context.Context) error {
	standing, err := p.migration().Standing(ctx)
	if standing == nil || err != nil {
		return err
	}
	if standing.Queued != p.record.Queued {
		p.record.Queued = standing.Queued
		return p.store(ctx, record.Migrating)
	}
	advance, timeout := standing.QueueMoved.Sub(p.record.Since.Time), p.policy.QueueTimeout()
	if advance <= 0 || timeout == 0 {
		return nil
	}
	p.record.Since = metav1.NewMicroTime(standing.QueueMoved)
	// The other migrations tell this again as long as they exist, so it need not be stored at each of their steps.
	if advance < timeout/10 {
		return nil
	}
	return p.save(ctx)
}

// overdue says which timeout has passed, or returns "".
func (p *pass) overdue() string {
	if p.record.Queued {
		if timeout := p.policy.QueueTimeout(); timeout > 0 && !p.within(timeout) {
			return fmt.Sprintf("the migration stayed Pending, and no other made progress within %s", timeout)
		}
		return ""
	}
	timeout := p.policy.MigrationTimeout()
	if p.policy.MigrationTimeoutSeconds == nil {
		timeout += time.Duration(hardware.Memory(p.state.VMI)>>20) * (timePerGiB >> 10)
	}
	if !p.within(timeout) {
		return fmt.Sprintf("no migration finished within %s", timeout.Round(time.Second))
	}
	return ""
}

func (p *pass) giveUp(ctx context.Context, cause string) error {
	p.record.Cause = cause
	return p.enter(ctx, record.Migrating)
}

// cancel chooses anew, once the migration can no longer move the VM.
func (p *pass) cancel(ctx context.Context) error {
	over, err := p.migration().Abort(ctx)
	if !over && p.within(abortTimeout) {
		if err != nil {
			return err
		}
		return problem.Waiting(infrav1.ReasonMigrating, "cancelling migration %s", p.record.Migration)
	}
	// It may have succeeded at the last moment, which the cache of VMIs is yet to show.
	vmi, err := p.infra.VMIs().Fetch(ctx, p.machine.Name)
	if err != nil {
		return err
	}
	if vmi.Status.NodeName != p.record.Host {
		return problem.Waiting(infrav1.ReasonMigrating, "the VM has just moved")
	}
	return p.enter(ctx, record.Choosing)
}
