// Package storagebridge reconciles a StorageBridge: it keeps the infra cluster's classes in the tenant, and runs the CSI
// driver that serves them. It relies on none of Berth's other controllers, so it also works beside CAPK.
package storagebridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/apply"
	"github.com/capi-berth/berth/internal/infracluster"
)

// Berth deletes no bridge, but strict clusters let only those who could do so give it an owner.
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters;kubevirtmachines,verbs=get;list;watch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=configmaps;secrets,verbs=get;list;watch;create;patch;delete

type reconciler struct {
	controllers.Shared
	image  string
	client client.Client
	// owned reads what bridges made in the management cluster, and uncached everything.
	owned, uncached client.Reader
	recorder        events.EventRecorder
	connector       *infracluster.Connector
	tenants         *tenants.Connector
	reports         *report.Reporter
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
	// cluster is nil when it does not exist, which a deletion must bear.
	cluster *clusterv1.Cluster
	driver  deploy.Driver
	// machines are shared with the cache.
	machines []infrav1.KubevirtMachine

	// infra is nil if infraErr says why. The work on the tenant goes on without it.
	infra    *infracluster.Access
	infraErr error
	target   infracluster.Target
	// selected says that the classes in the status come from this pass's look-up.
	selected bool
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	bridge := &infrav1.StorageBridge{}
	if err := r.client.Get(ctx, req.NamespacedName, bridge); err != nil || r.Skips(bridge) {
		r.connector.Release(req.NamespacedName)
		r.memories.Delete(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if r.reports.Outdated(bridge) {
		return ctrl.Result{}, nil
	}
	cluster, err := util.GetClusterByName(ctx, r.client, bridge.Namespace, bridge.Spec.ClusterName)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	remembered, _ := r.memories.LoadOrStore(req.NamespacedName, &memory{altered: map[string]alteration{}})
	p := &pass{
		reconciler: r, bridge: bridge, cluster: cluster, memory: remembered.(*memory), report: r.reports.Begin(bridge),
		driver: deploy.Driver{Bridge: bridge, DefaultImage: r.image},
	}
	if p.report.Paused(cluster) {
		return p.report.Finish(ctx, nil)
	}

	p.session = r.connector.Begin(req.NamespacedName)
	defer p.session.End()
	if bridge.DeletionTimestamp != nil {
		return p.report.Finish(ctx, p.delete(ctx))
	}
	return p.report.Finish(ctx, p.sync(ctx))
}

// sync goes on while the Cluster is being deleted, as its workers cannot be drained without the driver.
func (p *pass) sync(ctx context.Context) error {
	if err := p.claimCluster(ctx); err != nil {
		return p.report.Fail(clusterv1.ReadyCondition, err)
	}
	p.infra, p.infraErr = p.connectInfra(ctx)
	found := p.lookUp(ctx)
	p.reportGuard(ctx)
	needed := []string{infrav1.ClassesPropagatedCondition, infrav1.CredentialsReadyCondition, infrav1.ControllerReadyCondition,
		infrav1.NodePluginReadyCondition, infrav1.SnapshotClassesPropagatedCondition}
	if p.reportRules(found) {
		needed = slices.Insert(needed, 0, infrav1.ClassRulesMatchedCondition)
	}
	connected, err := p.tenants.Connect(ctx, p.cluster)
	if err != nil {
		// A tenant that shuts the manager out must not escape enforcement.
		return errors.Join(found.err, p.syncPolicy(ctx, snapshotPolicy{}), p.report.Fail(clusterv1.ReadyCondition, err))
	}
	t := &tenant{connected}
	classesErr := p.syncClasses(ctx, t, found)
	snapshots, snapshotsErr := p.syncSnapshotClasses(ctx, t, found)
	driverErr := p.syncDriver(ctx, t, snapshots)
	p.report.Summarize(needed...)
	return errors.Join(found.err, classesErr, snapshotsErr, driverErr)
}

// delete touches no data. The controller goes with its owner, and the tenant keeps its classes and the node plugin, which
// running pods need in order to unmount.
func (p *pass) delete(ctx context.Context) error {
	if err := p.removeAccount(ctx); err != nil {
		return p.report.Fail(clusterv1.ReadyCondition, err)
	}
	return nil
}

// wakeAt asks for another pass.
func (p *pass) wakeAt(t time.Time) { p.report.RevisitIn(max(time.Until(t), time.Millisecond)) }
