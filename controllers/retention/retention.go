// Package retention keeps a record of each tenant volume in the infra cluster, and settles the volumes when their Cluster is
// deleted. It takes up a StorageBridge once package storagebridge has pinned it to an infra namespace, and is a controller of
// its own so that busy claims do not make that one run.
//
// It never writes to a tenant, which owns binding and reclaim policy.
package retention

import (
	"context"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get

type reconciler struct {
	*controllers.Base
	edits *edits
}

// pass is one reconcile of one bridge.
type pass struct {
	*reconciler
	bridge *infrav1.StorageBridge
	// cluster is nil if it is gone, if another has its name now, or if ofCopy says that its ID is another's.
	cluster *clusterv1.Cluster
	ofCopy  bool
	// paused goes by the Cluster of the bridge's name, whatever its ID. Package storagebridge reports it.
	paused bool
	owner  volumes.Owner
	report *report.Report
	infra  *infracluster.Access
	// recorded and settled become the conditions VolumesRecorded and VolumesSettled.
	recorded, settled report.Outcome
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if strings.HasSuffix(req.Name, editsSuffix) {
		r.reconcileEdits(ctx, req)
		return ctrl.Result{}, nil
	}
	p, err := r.begin(ctx, r.Client, req.NamespacedName)
	if p != nil && (p.cluster == nil || p.cluster.DeletionTimestamp != nil || p.bridge.DeletionTimestamp != nil) {
		// What follows cannot be undone, so it must not miss a pause, a move or a setting of a moment ago.
		p, err = r.begin(ctx, r.Live, req.NamespacedName)
	}
	if p == nil || err != nil {
		r.Connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if p.paused {
		return ctrl.Result{}, nil
	}
	p.sync(ctx)
	p.report.Set(infrav1.VolumesRecordedCondition, p.recorded)
	p.report.Set(infrav1.VolumesSettledCondition, p.settled)
	return p.report.Finish(ctx)
}

// begin returns no pass for a bridge that has no volumes yet, or that is not this manager's.
func (r *reconciler) begin(ctx context.Context, from client.Reader, key client.ObjectKey) (*pass, error) {
	bridge := &infrav1.StorageBridge{}
	if err := from.Get(ctx, key, bridge); err != nil || r.Skips(bridge) {
		return nil, err
	}
	p := &pass{reconciler: r, bridge: bridge, owner: volumes.OwnerOf(bridge), report: r.Reports.Begin(bridge), paused: annotations.HasPaused(bridge)}
	if _, pinned := site.OfVolumes(bridge); !pinned {
		if holds(bridge) {
			return p, nil // Somebody removed its annotations. It has no cluster until they are back, and can still be deleted.
		}
		return nil, nil
	}
	cluster, err := site.FindCluster(ctx, from, bridge.Namespace, bridge.Spec.ClusterName)
	if err != nil {
		return nil, err
	}
	if cluster != nil {
		p.paused = annotations.IsPaused(cluster, bridge)
		err := identity.Verify(ctx, r.Client, cluster)
		if p.ofCopy = identity.IsDuplicate(err); err != nil {
			return p, problem.Transient(err) // Package storagebridge reports it.
		}
	}
	if cluster != nil && cluster.Annotations[infrav1.ClusterID] == p.owner.ClusterID {
		if _, moved := cluster.Annotations[clusterctlv1.DeleteForMoveAnnotation]; moved {
			return nil, nil
		}
		p.cluster = cluster
	}
	return p, nil
}

func (p *pass) sync(ctx context.Context) {
	switch {
	case p.cluster == nil:
		// Nobody saw it being deleted, so it may live on elsewhere.
		p.Connector.Release(client.ObjectKeyFromObject(p.bridge))
	case p.cluster.DeletionTimestamp != nil:
		if p.settled.Err = p.addFinalizers(ctx); p.settled.Err == nil {
			p.settled.Err = p.settle(ctx)
		}
	default:
		if p.recorded.Err = p.addFinalizers(ctx); p.recorded.Err != nil {
			return
		}
		if p.recorded = (report.Outcome{Err: p.follow(ctx), Reason: infrav1.ReasonRecorded}); p.bridge.DeletionTimestamp != nil {
			p.settled.Err = p.awaitCluster(ctx)
		}
	}
	if p.settled.Err == nil {
		p.removeBridgeFinalizer()
	}
}

func (p *pass) connect(ctx context.Context) (err error) {
	at, _ := site.OfVolumes(p.bridge)
	p.infra, err = at.ConnectFor(ctx, p.Connector, client.ObjectKeyFromObject(p.bridge))
	return err
}
