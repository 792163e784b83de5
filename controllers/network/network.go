// Package network reconciles the network of a KubevirtCluster: the load balancers of its tenant, and its isolation. It does so also where
// another provider manages the rest of the object, as the spec has to ask for both.
package network

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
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
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachines,verbs=get;list;watch

type reconciler struct{ *controllers.Base }

// pass is one reconcile of one KubevirtCluster.
type pass struct {
	*reconciler
	// Parents has no Cluster if that is gone, and a deletion must work without one.
	site.Parents
	report  *report.Report
	session *infracluster.Session
	// balancers and isolation are nil when they are off, as both are in a deletion.
	balancers *infrav1.TenantLoadBalancers
	isolation *infrav1.Isolation
	record    record.Network
	layout
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	infraCluster := &infrav1.KubevirtCluster{}
	if due, err := r.Get(ctx, req, infraCluster); !due {
		return ctrl.Result{}, err
	}
	cluster, err := util.GetOwnerCluster(ctx, r.Client, infraCluster.ObjectMeta)
	if err := client.IgnoreNotFound(err); err != nil || annotations.IsPaused(cmp.Or(cluster, &clusterv1.Cluster{}), infraCluster) {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, Parents: site.Parents{Cluster: cluster, InfraCluster: infraCluster}, report: r.Reports.Begin(infraCluster)}
	if !p.leaving() {
		p.balancers, p.isolation = infraCluster.Spec.TenantLoadBalancers, infraCluster.Spec.Isolation
	}
	p.session = r.Connector.Begin(req.NamespacedName)
	defer p.session.End()

	if p.record, err = record.ReadNetwork(infraCluster); err != nil {
		unreadable := report.Outcome{Err: problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err)}
		p.report.Set(infrav1.IsolatedCondition, unreadable)
		p.report.Set(infrav1.TenantLoadBalancersReadyCondition, unreadable)
		return p.report.Finish(ctx)
	}
	isolated, served := p.sync(ctx)
	p.keepRecord()
	p.setCondition(infrav1.IsolatedCondition, p.isolates(), isolated)
	p.setCondition(infrav1.TenantLoadBalancersReadyCondition, p.serves(), served)
	return p.report.Finish(ctx)
}

func (p *pass) leaving() bool { return p.InfraCluster.DeletionTimestamp != nil }

// isolates and serves stay true until what was made for them is gone.
func (p *pass) isolates() bool { return p.isolation != nil || len(p.record.Policies) > 0 }
func (p *pass) serves() bool   { return p.balancers != nil || len(p.record.LoadBalancers) > 0 }

func (p *pass) sync(ctx context.Context) (isolated, served report.Outcome) {
	if !p.isolates() && !p.serves() {
		return isolated, served
	}
	if !p.leaving() {
		if err := identity.EnsureInfraCluster(ctx, p.Client, p.Parents); err != nil {
			return report.Outcome{Err: err}, report.Outcome{Err: err}
		}
	}
	// The load balancers are synced also after an error, which the tenant's Services must report.
	infraErr := p.findLayout(ctx)
	if isolated.Err = infraErr; infraErr == nil && p.isolates() {
		isolated = p.syncIsolation(ctx)
	}
	if p.serves() {
		served = report.Outcome{Err: p.syncLoadBalancers(ctx, infraErr), Reason: infrav1.ReasonServed}
	}
	return isolated, served
}

// remember stores where objects may be made, before any is. Call it only once their kind could be read there, so that a
// credential without the permission does not hold up the cluster's deletion.
func (p *pass) remember(ctx context.Context, recorded *[]string, namespaces ...string) error {
	*recorded = union(*recorded, namespaces)
	p.keepRecord()
	return p.report.Save(ctx)
}

func (p *pass) keepRecord() {
	if p.record.Write(p.InfraCluster); p.record.Empty() {
		controllerutil.RemoveFinalizer(p.InfraCluster, infrav1.NetworkFinalizer)
	} else if !p.leaving() {
		controllerutil.AddFinalizer(p.InfraCluster, infrav1.NetworkFinalizer)
	}
}

func (p *pass) setCondition(conditionType string, applies bool, outcome report.Outcome) {
	if applies {
		p.report.Set(conditionType, outcome)
	} else {
		meta.RemoveStatusCondition(&p.InfraCluster.Status.Conditions, conditionType)
	}
}
