// Package retention keeps a record of each tenant volume in the infra cluster, and settles the volumes when their Cluster is
// deleted. It takes up a StorageBridge once package storagebridge has pinned it to an infra namespace, and is a controller of
// its own so that busy claims do not make that one run.
//
// It never writes to a tenant, which owns binding and reclaim policy.
package retention

import (
	"context"

	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	clusterctlv1 "sigs.k8s.io/cluster-api/cmd/clusterctl/api/v1alpha3"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges/status,verbs=patch
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get

type reconciler struct {
	controllers.Shared
	client    client.Client
	uncached  client.Reader
	recorder  events.EventRecorder
	connector *infracluster.Connector
	tenants   *tenants.Connector
	reports   *report.Reporter
}

// pass is one reconcile of one bridge.
type pass struct {
	*reconciler
	bridge *infrav1.StorageBridge
	// cluster is nil if it is gone, if another has its name now, or if ofCopy says that its ID is another's.
	cluster *clusterv1.Cluster
	ofCopy  bool
	owner   volumes.Owner
	report  *report.Report
	infra   *infracluster.Access
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	p, err := r.begin(ctx, r.client, req.NamespacedName)
	if p != nil && (p.cluster == nil || p.cluster.DeletionTimestamp != nil || p.bridge.DeletionTimestamp != nil) {
		// What follows cannot be undone, so it must not miss a pause, a move or a setting of a moment ago.
		p, err = r.begin(ctx, r.uncached, req.NamespacedName)
	}
	if p == nil || err != nil {
		r.connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if p.report.Paused(p.cluster) {
		return p.report.Finish(ctx, nil)
	}
	return p.report.Finish(ctx, p.run(ctx))
}

// begin returns no pass for a bridge that has no volumes yet, or that is not this manager's.
func (r *reconciler) begin(ctx context.Context, from client.Reader, key client.ObjectKey) (*pass, error) {
	bridge := &infrav1.StorageBridge{}
	if err := from.Get(ctx, key, bridge); err != nil || r.Skips(bridge) {
		return nil, err
	}
	p := &pass{reconciler: r, bridge: bridge, owner: volumes.OwnerOf(bridge), report: r.reports.Begin(bridge)}
	if _, pinned := controllers.VolumesTarget(bridge); !pinned {
		if holds(bridge) {
			return p, nil // Somebody removed its annotations. It has no cluster until they are back, and can still be deleted.
		}
		return nil, nil
	}
	cluster, err := controllers.FindCluster(ctx, from, bridge.Namespace, bridge.Spec.ClusterName)
	if err != nil {
		return nil, err
	}
	if cluster != nil {
		err := identity.Verify(ctx, r.client, cluster)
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

func (p *pass) run(ctx context.Context) error {
	var err error
	switch {
	case p.cluster == nil:
		// Nobody saw it being deleted, so it may live on elsewhere.
		p.connector.Release(client.ObjectKeyFromObject(p.bridge))
	case p.cluster.DeletionTimestamp != nil:
		if err = p.addFinalizers(ctx); err == nil {
			err = p.settle(ctx)
		}
		if err != nil {
			return p.report.Fail(infrav1.VolumesSettledCondition, err)
		}
	default:
		if err = p.addFinalizers(ctx); err != nil {
			return p.report.Fail(infrav1.VolumesRecordedCondition, err)
		}
		if err = p.follow(ctx); p.bridge.DeletionTimestamp != nil {
			if waiting := p.awaitCluster(ctx); waiting != nil {
				return p.report.Fail(infrav1.VolumesSettledCondition, waiting)
			}
		}
	}
	p.removeBridgeFinalizer()
	return err
}

// connect makes sure that the credential still leads to the cluster and namespace that have the volumes.
func (p *pass) connect(ctx context.Context) (err error) {
	target, _ := controllers.VolumesTarget(p.bridge)
	if p.infra, err = p.connector.Connect(ctx, client.ObjectKeyFromObject(p.bridge), target); err != nil {
		return err
	}
	return identity.Pin(ctx, p.client, p.infra, p.bridge.DeepCopy(), nil) // Package storagebridge keeps the pin up to date.
}
