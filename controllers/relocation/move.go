package relocation

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// maxOutcome keeps the outcomes of the largest request within the 256 KiB that annotations may have.
const maxOutcome = 400

// move is one volume of the request, as this pass finds it.
type move struct {
	*record.Selected
	// volume is nil if it is gone, or if the move has ended and nothing is left to release.
	volume *volumes.Movable
	// phase is empty once the move has an outcome.
	phase infrav1.RelocationPhase
	// err says why the move stopped short.
	err error
	// objects are what the check found in the target.
	objects *targetObjects
}

func (m *move) stopped() bool { return m.err != nil }

func (m *move) end(outcome, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	m.phase, m.Outcome, m.Message = "", outcome, strings.ToValidUTF8(message[:min(len(message), maxOutcome)], "")
}

// renamed is true if the claim gets another name than the one that its application declares.
func (m *move) renamed() bool {
	last := m.volume.Tenancy.Claim
	return last != nil && m.Claim != claimName(last)
}

// policy errs towards keeping the data.
func (m *move) policy() corev1.PersistentVolumeReclaimPolicy {
	return cmp.Or(m.volume.Tenancy.Policy, corev1.PersistentVolumeReclaimRetain)
}

func claimName(claim *record.Claim) infrav1.ClaimReference {
	return infrav1.ClaimReference{Namespace: claim.Namespace, Name: claim.Name}
}

// observe finds out how far each volume has come.
func (p *pass) observe(ctx context.Context) error {
	plug, err := volumes.Plugger(p.infra.Connection, p.targetCluster())
	if err != nil {
		return err
	}
	if p.users, err = plug.WatchUsers(ctx, p.infra); err != nil {
		return err
	}
	moves := make([]*move, len(p.selection.Volumes))
	for i := range moves {
		m := &move{Selected: &p.selection.Volumes[i]}
		if moves[i] = m; m.Outcome == "" {
			if err := p.locate(ctx, m); err != nil {
				return err
			}
		}
	}
	p.moves = moves
	return nil
}

// locate trusts the watch only where the next step is a write that conflicts if the watch was behind.
func (p *pass) locate(ctx context.Context, m *move) error {
	dv, err := infracluster.OrNil(p.infra.DataVolumes().Get(ctx, m.Volume))
	if err != nil {
		return err
	}
	m.volume, err = volumes.MovableOf(dv, p.request.Namespace, p.owners()...)
	if err != nil || p.deleted() || p.phaseOf(m) != infrav1.PhasePending {
		if err := p.fetch(ctx, m); err != nil {
			return err
		}
	}
	if m.phase = p.phaseOf(m); m.phase != "" {
		return nil
	}
	if m.volume == nil {
		m.end(infrav1.ReasonVolumeGone, "volume %s was deleted", m.Volume)
	} else {
		m.end(infrav1.ReasonTaken, "another request has given volume %s to %s", m.Volume, describeCluster(m.volume.Tenancy.Cluster))
	}
	return nil
}

func (p *pass) fetch(ctx context.Context, m *move) error {
	dv, err := infracluster.OrNil(p.infra.DataVolumes().Fetch(ctx, m.Volume))
	if err != nil {
		return err
	}
	if m.volume, err = volumes.MovableOf(dv, p.request.Namespace, p.owners()...); err != nil {
		return problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err)
	}
	return nil
}

// phaseOf returns "" for a volume that is lost to the request.
func (p *pass) phaseOf(m *move) infrav1.RelocationPhase {
	switch {
	case m.volume == nil:
		return ""
	case m.volume.Tenancy.Cluster.ID == p.selection.Target && p.hasReserved(m.volume):
		return infrav1.PhaseDetaching
	case m.volume.Tenancy.Cluster.ID == m.From && !m.Departed:
		return infrav1.PhasePending
	}
	return ""
}

func (p *pass) movesIn(phase infrav1.RelocationPhase) (moves []*move) {
	for _, m := range p.moves {
		if m.phase == phase {
			moves = append(moves, m)
		}
	}
	return moves
}

func describeCluster(cluster record.Cluster) string {
	if cluster.Name == "" {
		return "the cluster with the ID " + cluster.ID
	}
	return "Cluster " + cluster.Namespace + "/" + cluster.Name
}
