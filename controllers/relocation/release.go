package relocation

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// release takes the reservation off each volume that has an outcome. The outcomes are stored first, because a volume without
// a reservation does not tell who moved it.
func (p *pass) release(ctx context.Context) error {
	if err := p.save(ctx); err != nil {
		return err
	}
	for _, m := range p.moves {
		if m.Outcome != "" {
			if err := p.unreserve(ctx, m); err != nil {
				return p.abandonIfDeleted(err)
			}
		}
	}
	if p.ended() {
		controllerutil.RemoveFinalizer(p.request, infrav1.RelocationFinalizer)
	}
	return nil
}

// unreserve leaves the reservation on a volume that was abandoned on its way, which neither cluster may take for its own to delete.
func (p *pass) unreserve(ctx context.Context, m *move) error {
	// While others are under way, the watch spares each pass a request for every volume that has arrived.
	if !p.ended() {
		if dv, err := p.infra.DataVolumes().Get(ctx, m.Volume); err == nil {
			if tenancy, _ := record.ReadTenancy(dv); tenancy == nil || tenancy.Move == nil {
				return nil
			}
		}
	}
	if err := p.fetch(ctx, m); err != nil || m.volume == nil || !p.hasReserved(m.volume) {
		return err
	}
	tenancy := &m.volume.Tenancy
	if m.Outcome == infrav1.ReasonMoved {
		arrived := record.Claim{Request: m.request(), AccessModes: tenancy.Volume.AccessModes}
		if tenancy.Claim != nil {
			arrived = *tenancy.Claim
		}
		carried := p.metadataOf(m)
		arrived.Namespace, arrived.Name, arrived.Labels, arrived.Annotations = m.Claim.Namespace, m.Claim.Name, carried.Labels, carried.Annotations
		tenancy.Use, tenancy.Claim = record.UseBound, &arrived
	} else if inFlight(tenancy) {
		return nil
	}
	tenancy.Move = nil
	return p.record(ctx, m)
}

// abandon gives up a volume that is the target's already.
func (p *pass) abandon(m *move, cause error) {
	m.end(infrav1.ReasonAbandoned, "volume %s is kept, and belongs to %s; name it in spec.volumes of a new request: %v",
		m.Volume, describeCluster(m.volume.Tenancy.Cluster), cause)
	p.Recorder.Eventf(p.request, nil, corev1.EventTypeWarning, infrav1.ReasonAbandoned, "Delete", "Claim %s: %s", m.Claim, m.Message)
}

// abandonIfDeleted keeps a request that only a person could help from blocking the deletion of its namespace. A reservation that it
// leaves behind loses nothing.
func (p *pass) abandonIfDeleted(err error) error {
	if !p.deleted() || !stalled(err) {
		return err
	}
	p.Recorder.Eventf(p.request, nil, corev1.EventTypeWarning, infrav1.ReasonAbandoned, "Delete",
		"The request's volumes are kept until another request moves them: %.600s", err.Error())
	controllerutil.RemoveFinalizer(p.request, infrav1.RelocationFinalizer)
	return nil
}
