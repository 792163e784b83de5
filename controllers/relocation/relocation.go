// Package relocation reconciles a VolumeRelocation. It relies on none of Berth's machine controllers, so it also works
// beside CAPK.
//
// A volume passes these steps, each in a file of its name:
//
//	select    the request notes its volumes, once
//	reserve   the volume's record names the request, so that nobody deletes or purges it
//	check     the source has let go, and the target can take the volume
//	admit     the API server confirms that no other VM has the volume, and that the target has room for it
//	handover  one write of the DataVolume makes it the target's
//	detach    the source's VMs lose the disk
//	restore   the target gets a PersistentVolume and a Bound claim
//	release   the request notes the outcome, and takes its reservation off
//
// Which step is due follows from the DataVolume, the VMs and the target's objects. Status is only written.
package relocation

import (
	"context"
	"slices"
	"sync"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/record/claimmeta"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=volumerelocations,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=volumerelocations/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch

type reconciler struct{ *controllers.Base }

// pass is one reconcile of one request.
type pass struct {
	*reconciler
	request *infrav1.VolumeRelocation
	report  *report.Report
	rules   claimmeta.Rules

	// source and target are nil if there is no such Cluster.
	source, target *side
	infra          *infracluster.Access
	// users are the VMs that list each volume, with the target's marked as ours.
	users map[string][]disks.User
	// listed asks the API server for every VM, once in a pass and after its handovers.
	listed func() (disks.Users, error)

	// selection is nil until the request has looked.
	selection *record.Selection
	moves     []*move
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	request := &infrav1.VolumeRelocation{}
	if due, err := r.Get(ctx, req, request); !due {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, request: request, report: r.Reports.Begin(request), rules: rulesOf(request.Spec.ClaimMetadata)}
	if err := p.findSides(ctx); problem.As(err) != nil {
		return p.report.Finish(ctx, p.setStatus(p.abandonIfDeleted(err)))
	} else if err != nil {
		return ctrl.Result{}, err
	}
	pausable := []*clusterv1.Cluster{p.target.object()}
	// A broken source may well have been paused, and a failover must not wait for it.
	if !p.failover() {
		pausable = append(pausable, p.source.object())
	}
	if p.report.Paused(pausable...) {
		return p.report.Finish(ctx)
	}
	err := p.setStatus(p.sync(ctx))
	if p.selection != nil && !p.hasFinalizer() {
		r.Connector.Release(req.NamespacedName)
	}
	return p.report.Finish(ctx, err)
}

func (p *pass) sync(ctx context.Context) (err error) {
	if p.selection, err = record.ReadSelection(p.request); err != nil {
		return p.abandonIfDeleted(problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err))
	}
	switch {
	case p.selection == nil && p.deleted():
		controllerutil.RemoveFinalizer(p.request, infrav1.RelocationFinalizer)
		return nil
	case p.selection != nil && p.ended() && !p.hasFinalizer():
		return nil
	}
	if err := p.connect(ctx); err != nil {
		return p.abandonIfDeleted(err)
	}
	if p.selection == nil {
		if err := p.selectVolumes(ctx); err != nil {
			return err
		}
	}
	if !p.ended() && !p.deleted() {
		controllerutil.AddFinalizer(p.request, infrav1.RelocationFinalizer)
	}
	if err := p.save(ctx); err != nil {
		return err
	}
	if err := p.observe(ctx); err != nil {
		return p.abandonIfDeleted(err)
	}

	p.depart(ctx)
	p.listed = sync.OnceValues(func() (disks.Users, error) {
		dvs, err := volumes.FetchAll(ctx, p.infra.Connection)
		if err != nil {
			return disks.Users{}, err
		}
		return disks.ListUsers(ctx, p.infra.Connection, dvs)
	})
	for _, m := range p.movesIn(infrav1.PhaseDetaching) {
		m.Departed, m.err = true, p.arrive(ctx, m)
	}
	return p.release(ctx)
}

// depart hands over the pending volumes, or none of them: half of an application is of no use to either cluster.
func (p *pass) depart(ctx context.Context) {
	pending := p.movesIn(infrav1.PhasePending)
	if len(pending) == 0 || p.cancelPending(pending) {
		return
	}
	for _, steps := range [][]func(context.Context, *move) error{{p.reserve, p.checkTarget, p.checkSource}, {p.rehearse}} {
		for _, m := range pending {
			for _, step := range steps {
				if m.err == nil {
					m.err = step(ctx, m)
				}
			}
		}
		if slices.ContainsFunc(pending, (*move).stopped) {
			return
		}
	}
	if pending[0].err = p.admit(ctx, pending); pending[0].err != nil {
		return
	}
	// Every request goes in the order of the volumes, so of two that race for the same set, one gets them all.
	for _, m := range pending {
		if m.err = p.handOver(ctx, m); m.err != nil {
			return
		}
	}
}

func (p *pass) arrive(ctx context.Context, m *move) error {
	err := p.detach(ctx, m)
	if err == nil {
		m.phase = infrav1.PhaseRestoring
		err = p.restore(ctx, m)
	}
	// A deleted request finishes what it has handed over, unless that would take a person.
	if p.deleted() && (stalled(err) || err != nil && p.requireTarget() != nil) {
		p.abandon(m, err)
		err = nil
	}
	return err
}

func (p *pass) save(ctx context.Context) error {
	p.selection.Write(p.request)
	return p.report.Save(ctx)
}

func (p *pass) failover() bool { return p.request.Spec.Mode == infrav1.ModeFailover }

func (p *pass) deleted() bool { return p.request.DeletionTimestamp != nil }

func (p *pass) hasFinalizer() bool {
	return controllerutil.ContainsFinalizer(p.request, infrav1.RelocationFinalizer)
}

func (p *pass) ended() bool {
	return !slices.ContainsFunc(p.selection.Volumes, func(v record.Selected) bool { return v.Outcome == "" })
}

func stalled(err error) bool {
	cause := problem.As(err)
	return cause != nil && cause.Stalled
}

func rulesOf(spec infrav1.ClaimMetadata) claimmeta.Rules {
	return claimmeta.Rules{
		Minimal: spec.Policy == infrav1.MetadataMinimal,
		Keep:    claimmeta.Keys(spec.Keep), Drop: claimmeta.Keys(spec.Drop), Ownership: claimmeta.Keys(spec.Ownership),
	}
}
