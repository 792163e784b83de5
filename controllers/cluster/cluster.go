// Package cluster reconciles a KubevirtCluster: its control plane endpoint and its failure domains.
package cluster

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedeployments,verbs=get;list;watch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch

type reconciler struct {
	*controllers.Base
	// controlPlanes watches each kind of control plane from when a cluster first uses it.
	controlPlanes external.ObjectTracker
	reads         *controllers.Reads
}

// pass is one reconcile of one KubevirtCluster.
type pass struct {
	*reconciler
	// Parents has no Cluster if that is gone, and a deletion must work without one.
	site.Parents
	// templates reads the control plane and the templates, whose changes then wake the cluster.
	templates client.Reader
	report    *report.Report
	session   *infracluster.Session
	// infra is the namespace of the control plane Service.
	infra *infracluster.Access
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	infraCluster, templates := &infrav1.KubevirtCluster{}, r.reads.Begin(req, r.Client)
	if due, err := r.Get(ctx, req, infraCluster); !due {
		return ctrl.Result{}, err
	}
	if annotations.IsExternallyManaged(infraCluster) {
		return r.carryReadiness(ctx, infraCluster)
	}
	cluster, err := util.GetOwnerCluster(ctx, r.Client, infraCluster.ObjectMeta)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, Parents: site.Parents{Cluster: cluster, InfraCluster: infraCluster}, templates: templates, report: r.Reports.Begin(infraCluster)}
	if p.report.Paused(cluster) {
		return p.report.Finish(ctx)
	}

	p.session = r.Connector.Begin(req.NamespacedName)
	defer p.session.End()
	if !infraCluster.DeletionTimestamp.IsZero() {
		p.report.Set(clusterv1.ReadyCondition, report.Outcome{Err: p.delete(ctx)})
		return p.report.Finish(ctx)
	}
	found := p.sync(ctx)
	p.setStatus(found)
	return p.report.Finish(ctx, found.endpoint.Err)
}

// carryReadiness touches nothing else of an object that another provider manages. Kamaji and Cozystack write only status.ready,
// and under Berth's contract version Cluster API waits for initialization.provisioned.
func (r *reconciler) carryReadiness(ctx context.Context, infraCluster *infrav1.KubevirtCluster) (ctrl.Result, error) {
	r.Connector.Release(client.ObjectKeyFromObject(infraCluster))
	carried := r.Reports.Begin(infraCluster)
	if status := &infraCluster.Status; status.Ready && !annotations.HasPaused(infraCluster) {
		status.Initialization.Provisioned = new(true)
	}
	return carried.Finish(ctx)
}

func (p *pass) sync(ctx context.Context) findings {
	err := identity.EnsureInfraCluster(ctx, p.Client, p.Parents)
	if err != nil {
		return findings{ownerErr: err}
	}
	if err = p.connect(ctx); err == nil {
		err = p.OfService().Pin(ctx, p.Client, p.infra)
	}
	if err != nil {
		return findings{infraErr: err}
	}
	return findings{endpoint: p.syncEndpoint(ctx), domains: p.findFailureDomains(ctx)}
}

func (p *pass) delete(ctx context.Context) error {
	if p.IsCopy() || !controllerutil.ContainsFinalizer(p.InfraCluster, infrav1.ClusterFinalizer) {
		controllerutil.RemoveFinalizer(p.InfraCluster, infrav1.ClusterFinalizer)
		return nil
	}
	if err := p.connect(ctx); err != nil {
		return err
	}
	return p.removeService(ctx)
}

func (p *pass) connect(ctx context.Context) (err error) {
	p.infra, err = p.OfService().Connect(ctx, p.session)
	return err
}
