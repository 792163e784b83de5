package relocation

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// reserve keeps a pending volume from being deleted, so that its application can be removed from the source while the request
// waits. The source goes on using it. As the bridge does not record a reserved volume, this step does.
func (p *pass) reserve(ctx context.Context, m *move) error {
	tenancy, inPlace := &m.volume.Tenancy, m.From == p.selection.Target
	switch {
	case inFlight(tenancy), inPlace && tenancy.Move != nil:
		return p.takeOver(ctx, m)
	case inPlace:
		return nil // On a volume that is the target's already, a reservation would read as the handover.
	}
	var unread error
	if p.asksSource(m) {
		unread = p.refresh(ctx, m)
	}
	if tenancy.Move == nil {
		tenancy.Move = &record.Move{Request: p.request.Name, From: tenancy.Cluster}
	}
	if err := p.record(ctx, m); err != nil {
		return err
	}
	return unread
}

// inFlight is true of a volume that was handed over, and has not arrived.
func inFlight(tenancy *record.Tenancy) bool {
	return tenancy.Move != nil && tenancy.Move.From.ID != tenancy.Cluster.ID
}

func (p *pass) hasReserved(volume *volumes.Movable) bool {
	tenancy := volume.Tenancy
	return tenancy.Move != nil && tenancy.Move.Request == p.request.Name && tenancy.Cluster.Namespace == p.request.Namespace
}

func (p *pass) asksSource(m *move) bool { return !p.failover() && p.source.is(m.From) }

func (p *pass) record(ctx context.Context, m *move) (err error) {
	m.volume.Object, err = volumes.Record(ctx, p.infra.Connection, m.volume.Object, m.volume.Tenancy)
	return err
}

// refresh brings the record up to date with the source. What is gone from there stays as it was last seen.
func (p *pass) refresh(ctx context.Context, m *move) error {
	t, err := p.tenantOf(ctx, p.source)
	if err != nil || t.volumes[m.Volume] == nil {
		return err
	}
	pv, tenancy := t.volumes[m.Volume], &m.volume.Tenancy
	tenancy.Policy, tenancy.Volume = pv.Spec.PersistentVolumeReclaimPolicy, record.PersistentVolumeOf(pv)
	ref := pv.Spec.ClaimRef
	if ref == nil {
		return nil
	}
	claim, err := find[corev1.PersistentVolumeClaim](ctx, t.Client, ref.Namespace, ref.Name)
	if claim != nil && claim.UID == ref.UID {
		tenancy.Use, tenancy.Claim = record.UseBound, record.ClaimOf(claim)
	}
	return err
}

// takeOver is for a volume that another request has handed over. Only a failover away from that request's target may
// overtake it, and the first source's VMs must lose the disk before the record forgets them.
func (p *pass) takeOver(ctx context.Context, m *move) error {
	holder := m.volume.Tenancy.Move.Request
	other, err := find[infrav1.VolumeRelocation](ctx, p.Client, p.request.Namespace, holder)
	if err != nil {
		return err
	}
	overtakes := p.failover() && m.From != p.selection.Target
	if other != nil && holder != p.request.Name && controllerutil.ContainsFinalizer(other, infrav1.RelocationFinalizer) && !overtakes {
		return problem.Waiting(infrav1.ReasonTaken, "waiting for VolumeRelocation %s to finish with volume %s", holder, m.Volume)
	}
	return p.withdraw(ctx, m)
}
