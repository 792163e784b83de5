// Package storagebridge reconciles a StorageBridge: it keeps the infra cluster's classes in the tenant. It relies on none
// of Berth's other controllers, so it also works beside CAPK.
package storagebridge

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/events"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/report"
)

// Berth deletes no bridge, but strict clusters let only those who could do so give it an owner.
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=storagebridges/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch

type reconciler struct {
	controllers.Shared
	client     client.Client
	recorder   events.EventRecorder
	connector  *cloudprovider.Connector
	controller controller.Controller
}

// pass is one reconcile of one bridge.
type pass struct {
	*reconciler
	bridge  *infrav1.StorageBridge
	report  *report.Report
	session *cloudprovider.Session
	// cluster is nil when it does not exist.
	cluster *clusterv1.Cluster
	// due is the earliest time at which something must happen that no watch will report.
	due time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	bridge := &infrav1.StorageBridge{}
	if err := r.client.Get(ctx, req.NamespacedName, bridge); err != nil || r.Skips(bridge) || bridge.DeletionTimestamp != nil {
		r.connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	cluster, err := util.GetClusterByName(ctx, r.client, bridge.Namespace, bridge.Spec.ClusterName)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, bridge: bridge, cluster: cluster, report: report.Begin(r.client, r.recorder, bridge)}
	if p.report.Paused(cluster) {
		return p.report.Finish(ctx, nil)
	}

	p.session = r.connector.Begin(req.NamespacedName)
	defer p.session.End()
	result, err := p.report.Finish(ctx, p.sync(ctx))
	if err == nil && result.IsZero() && !p.due.IsZero() {
		result.RequeueAfter = max(time.Until(p.due), time.Millisecond)
	}
	return result, err
}

func (p *pass) sync(ctx context.Context) error {
	if err := p.claimCluster(ctx); err != nil {
		meta.RemoveStatusCondition(&p.bridge.Status.Conditions, infrav1.ClassesPropagatedCondition)
		return p.report.Fail(clusterv1.ReadyCondition, err)
	}
	found := p.lookUp(ctx)
	tenant, err := p.connectTenant(ctx)
	if err != nil {
		return errors.Join(found.err, p.report.Fail(clusterv1.ReadyCondition, err))
	}
	err = p.syncClasses(ctx, tenant, found)
	p.report.Summarize(infrav1.ClassesPropagatedCondition)
	return errors.Join(found.err, err)
}

// wakeAt asks for another pass.
func (p *pass) wakeAt(t time.Time) {
	if p.due.IsZero() || t.Before(p.due) {
		p.due = t
	}
}
