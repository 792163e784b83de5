package relocation

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/record"
)

// handOver is the point of no return. The write conflicts with any since the volume was read, be it another request's, the
// source's expansion or its deletion. From then on the source's CSI controller takes the volume for somebody else's.
func (p *pass) handOver(ctx context.Context, m *move) error {
	var from volumes.Owner
	if p.source.is(m.From) {
		from = p.source.Owner
	}
	tenancy := m.volume.Tenancy
	tenancy.Move = &record.Move{Request: p.request.Name, From: tenancy.Cluster}
	// Both were about the deletion of the cluster that had the volume.
	tenancy.ConfirmedFor, tenancy.Kept = metav1.Time{}, ""
	dv, err := volumes.HandOver(ctx, p.infra.Connection, m.volume.Object, from, p.target.Owner, tenancy)
	if err != nil {
		return err
	}
	ctrl.LoggerFrom(ctx).Info("Handed a volume over", "volume", m.Volume, "to", p.target.ClusterName)
	m.phase = infrav1.PhaseDetaching
	m.volume, err = volumes.MovableOf(dv, p.request.Namespace, p.owners()...)
	return err
}

// cancelPending leaves the pending volumes where they are, if the request is deleted or has lost one of their fellows.
func (p *pass) cancelPending(pending []*move) bool {
	lost := slices.IndexFunc(p.moves, func(m *move) bool { return m.Outcome == infrav1.ReasonTaken || m.Outcome == infrav1.ReasonVolumeGone })
	// Once one volume has gone ahead, the others are better off beside it.
	begun := slices.ContainsFunc(p.moves, func(m *move) bool { return m.phase == infrav1.PhaseDetaching || m.Outcome == infrav1.ReasonMoved })
	for _, m := range pending {
		switch {
		case p.deleted():
			m.end(infrav1.ReasonAbandoned, "the request was deleted, and the volume stays where it is")
		case lost >= 0 && !begun:
			m.end(p.moves[lost].Outcome, "stays where it is, as %s", p.moves[lost].Message)
		default:
			return false
		}
	}
	return true
}
