package disruption

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/cluster-api/util"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

const (
	// maxAttempts is how many migrations may fail before a restart or a replacement. Many causes pass, such as an attach that
	// came at the wrong moment or a target host that was busy.
	maxAttempts = 3
	// Each attempt copies the VM's memory over the network, so the pause between them doubles. Where nothing else may be
	// done they go on for ever.
	firstRetry   = 5 * time.Second
	maxDoublings = 6
)

// choose takes the gentlest way off the host that is open.
func (p *pass) choose(ctx context.Context) error {
	instance, err := p.mobility.Read(ctx, p.infra, p.state)
	if err != nil {
		return err
	}
	obstacle := p.migrationObstacle(instance)
	switch {
	case obstacle != "":
		p.record.Cause = obstacle
	case p.record.Attempts == 0:
		return p.beginMigration(ctx)
	case p.record.Failed && p.record.Attempts < maxAttempts:
		if p.pausing() {
			return problem.Waiting(infrav1.ReasonMigrating, "pausing before attempt %d to migrate", p.record.Attempts+1)
		}
		return p.beginMigration(ctx)
	}

	err = p.fallBack(ctx, instance)
	if stall := problem.As(err); stall == nil || !stall.Stalled || p.record.Step != record.Choosing {
		return err
	}
	if obstacle == "" && !p.pausing() {
		return p.beginMigration(ctx)
	}
	if !p.record.Blocked {
		p.record.Blocked = true
		if err := p.save(ctx); err != nil {
			return err
		}
		evacuations.WithLabelValues(outcomeBlocked).Inc()
	}
	return err
}

// pausing is true until the next attempt is due. The second is due at once.
func (p *pass) pausing() bool {
	return p.record.Attempts > 1 && p.within(firstRetry<<min(p.record.Attempts-2, maxDoublings))
}

// migrationObstacle takes an undetermined verdict for none: it is soon settled, and the migration's timeout bounds it.
func (p *pass) migrationObstacle(instance migrations.Mobility) string {
	if p.policy.LiveMigration == infrav1.LiveMigrationNever {
		return "evacuation.liveMigration is Never"
	}
	if verdict := instance.Migration(); verdict.Status == metav1.ConditionFalse {
		return "the VM cannot migrate: " + verdict.Message
	}
	return ""
}

func (p *pass) beginMigration(ctx context.Context) error {
	// Not named after the VM, whose name may already fill the label that KubeVirt copies this into.
	p.record.Migration, p.record.Cause = "berth-evacuation-"+rand.String(10), ""
	p.record.Queued, p.record.Failed = false, false
	p.record.Attempts++
	return p.enterInTurn(ctx, record.Migrating)
}

func (p *pass) fallBack(ctx context.Context, instance migrations.Mobility) error {
	if p.policy.LiveMigration == infrav1.LiveMigrationRequired {
		return problem.Stalled(infrav1.ReasonMigrationRequired,
			"evacuation.liveMigration is Required, so the host's drain waits; mend the migration, or set it to Preferred")
	}
	obstacle := p.restartObstacle(instance)
	if obstacle == "" {
		return p.enterInTurn(ctx, record.Draining)
	}
	if _, err := p.healthCheck(ctx, obstacle); err != nil {
		return err
	}
	return p.enterInTurn(ctx, record.Remediating)
}

func (p *pass) restartObstacle(instance migrations.Mobility) string {
	if obstacle := instance.RestartObstacle(p.state.VM); obstacle != "" {
		return obstacle
	}
	if util.IsControlPlaneMachine(p.owner) && !ptr.Deref(p.policy.StableAddresses, false) {
		return "a restart may change the address, which breaks etcd, and evacuation.stableAddresses is not set"
	}
	return ""
}
