// Package machine reconciles a KubevirtMachine: it makes the VM once, in the zone that its disks allow, reports on it,
// and labels its Node.
package machine

import (
	"context"

	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machines,verbs=get;list;watch;delete

type reconciler struct {
	*controllers.Base
	mobility *migrations.MobilityReader
	// followed has, by a machine's UID, the version of the bootstrap Secret that its waiting VM has.
	followed *lru.Cache
}

// pass is one reconcile of one machine.
type pass struct {
	*reconciler
	machine *infrav1.KubevirtMachine
	report  *report.Report
	// owner and the parents are nil when they do not exist, which a deletion must bear.
	owner *clusterv1.Machine
	site.Parents
	session *infracluster.Session
	infra   *infracluster.Access
	found   findings
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	machine := &infrav1.KubevirtMachine{}
	if due, err := r.Get(ctx, req, machine); !due {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, machine: machine, report: r.Reports.Begin(machine)}
	if err := p.findOwners(ctx); err != nil {
		return ctrl.Result{}, err
	}
	if p.report.Paused(p.Cluster) {
		return p.report.Finish(ctx)
	}

	p.session = r.Connector.Begin(req.NamespacedName)
	defer p.session.End()
	if machine.DeletionTimestamp.IsZero() {
		p.sync(ctx)
	} else {
		p.found.running.Err = p.delete(ctx)
	}
	p.setStatus()
	return p.report.Finish(ctx, p.found.ownerErr, p.found.bootstrapErr, p.found.mobilityErr, p.found.node.Err)
}

func (p *pass) sync(ctx context.Context) {
	found := &p.found
	owner, sites, err := p.identify(ctx)
	if found.ownerErr = err; err != nil {
		return
	}
	at, err := p.connect(ctx, sites, func(at site.Site) (err error) {
		if err = at.Pin(ctx, p.Client, p.infra); err == nil {
			found.State, err = p.observe(ctx, owner)
		}
		return err
	})
	if found.infra = (report.Outcome{Err: err, Reason: infrav1.ReasonConnected}); err != nil {
		return
	}
	// From here on something may be made, so the machine keeps all that its deletion needs.
	controllerutil.AddFinalizer(p.machine, infrav1.MachineFinalizer)
	identity.Stamp(p.machine, p.Cluster, owner.ClusterID)
	p.keepCredential(at)

	if found.VM == nil {
		vm, err := p.create(ctx, owner, found.State)
		if found.running.Err = err; err != nil {
			return
		}
		found.VM = vm
	}
	p.machine.Spec.ProviderID = "kubevirt://" + p.machine.Name
	if !p.inGrace(found.ReadyGrace(p.Clock.Now())) {
		found.running = report.Outcome{Err: p.nameFailureDomain(found.Diagnose(ctx, p.infra)), Reason: infrav1.ReasonVMRunning}
	}
	if found.running.Err == nil && p.machine.Status.NodeUpdated {
		found.running.Err = found.CheckRejoined()
	}
	found.upToDate = report.Outcome{Err: p.checkUnchanged(), Reason: infrav1.ReasonUpToDate}
	found.bootstrapErr = p.followBootstrap(ctx, owner)
	found.mobility, found.mobilityErr = p.readMobility(ctx)
	found.placement, found.topology = p.readPlacement(ctx)
	// The Node waits for a decision that is about to be known, but not for one that may never be.
	if cause := problem.As(found.topology.Err); found.placement != nil || cause != nil && cause.Stalled && cause.Reason != infrav1.ReasonInvalidRecord {
		found.node = report.Outcome{Err: p.syncNode(ctx, found.placement), Reason: infrav1.ReasonNodeJoined}
	}
}

func (p *pass) observe(ctx context.Context, owner vms.Owner) (vms.State, error) {
	if p.machine.Spec.ProviderID == "" {
		return vms.ObserveCached(ctx, p.infra, owner) // The attempt to create the VM confirms a miss.
	}
	return vms.Observe(ctx, p.infra, owner)
}

func (p *pass) delete(ctx context.Context) error {
	if !controllerutil.ContainsFinalizer(p.machine, infrav1.MachineFinalizer) {
		return nil
	}
	sites, _ := p.OfMachine(p.machine) // The parents may be gone by now.
	_, err := p.connect(ctx, sites, func(site.Site) error { return vms.Delete(ctx, p.infra, vms.OwnerOf(p.machine)) })
	if err == nil {
		err = p.releaseAddresses(ctx)
	}
	if err == nil {
		err = p.removeUnclaimedNode(ctx)
	}
	if err == nil {
		controllerutil.RemoveFinalizer(p.machine, infrav1.MachineFinalizer)
	}
	return err
}
