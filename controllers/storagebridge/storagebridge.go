// Package storagebridge reconciles a StorageBridge: it keeps the infra cluster's classes in the tenant, and runs the CSI
// driver that serves them. It relies on none of Berth's other controllers, so it also works beside CAPK.
package storagebridge

import (
	"context"
	"sync"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/apply"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// Berth deletes no bridge, but strict clusters let only those who could do so give it an owner.
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters;kubevirtmachines,verbs=get;list;watch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=configmaps;secrets,verbs=get;list;watch;create;patch;delete

type reconciler struct {
	*controllers.Base
	options Options
	turns   *turns
	// owned reads what bridges made in the management cluster.
	owned client.Reader
	// memories holds a *memory for each bridge's key.
	memories sync.Map
}

// memory spares a bridge's passes from repeating requests. Nothing else rests on it.
type memory struct {
	management, tenant, infra apply.Keeper
	review                    review
	// altered holds the classes that the tenant did not store as they were sent, by name.
	altered map[string]alteration
}

// pass is one reconcile of one bridge.
type pass struct {
	*reconciler
	bridge  *infrav1.StorageBridge
	report  *report.Report
	session *infracluster.Session
	memory  *memory
	// Parents are nil when they do not exist, which a deletion must bear.
	site.Parents
	driver deploy.Driver
	// machines are shared with the cache.
	machines []infrav1.KubevirtMachine

	// infra is nil if infraErr says why. The work on the tenant goes on without it.
	infra    *infracluster.Access
	infraErr error
	site     site.Site
	found    findings
	// selected says that the classes in the status come from this pass's look-up.
	selected bool
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	bridge := &infrav1.StorageBridge{}
	if due, err := r.Get(ctx, req, bridge); !due {
		if bridge.UID == "" {
			r.memories.Delete(req.NamespacedName)
		}
		if bridge.UID == "" || r.Skips(bridge) {
			r.turns.leave(ctx, req.NamespacedName)
		}
		return ctrl.Result{}, err
	}
	parents, err := site.FindParents(ctx, r.Client, bridge.Namespace, bridge.Spec.ClusterName)
	if err != nil {
		return ctrl.Result{}, err
	}
	remembered, _ := r.memories.LoadOrStore(req.NamespacedName, &memory{altered: map[string]alteration{}})
	p := &pass{
		reconciler: r, bridge: bridge, Parents: parents, memory: remembered.(*memory), report: r.Reports.Begin(bridge),
		driver: deploy.Driver{Bridge: bridge, DefaultImage: r.options.Image, Sidecars: r.options.Sidecars, Revision: r.turns.revision},
	}
	if p.report.Paused(p.Cluster) {
		p.setRollout(ctx)
		return p.report.Finish(ctx, p.found.others...)
	}

	p.session = r.Connector.Begin(req.NamespacedName)
	defer p.session.End()
	if bridge.DeletionTimestamp != nil {
		// This touches no data. The controller goes with its owner, and the tenant keeps its classes and the node plugin,
		// which running pods need in order to unmount.
		p.found.stopped = p.removeAccount(ctx)
	} else {
		p.sync(ctx)
	}
	p.setStatus()
	p.setRollout(ctx)
	return p.report.Finish(ctx, p.found.others...)
}

// sync goes on while the Cluster is being deleted, as its workers cannot be drained without the driver.
func (p *pass) sync(ctx context.Context) {
	found := &p.found
	if found.stopped = p.claimCluster(ctx); found.stopped != nil {
		return
	}
	p.infra, p.infraErr = p.connectInfra(ctx)
	storage := p.lookUp(ctx)
	found.infra = report.Outcome{Err: storage.err, Reason: infrav1.ReasonConnected}
	found.guard = p.checkGuard(ctx)
	found.rules, found.rulesEndangerData = p.checkRules(storage)

	connected, err := p.Tenants.Connect(p.Cluster)
	if found.stopped = err; err != nil {
		// A tenant that shuts the manager out must not escape enforcement.
		found.others = append(found.others, p.syncPolicy(ctx, nil))
		return
	}
	t := &tenant{connected}
	found.classes = p.syncClasses(ctx, t, storage)
	snapshots, outcome := p.syncSnapshotClasses(ctx, t, storage)
	found.snapshots = outcome
	p.syncDriver(ctx, t, snapshots)
}
