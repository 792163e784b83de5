// Package cluster reconciles a KubevirtCluster: its control plane endpoint and its failure domains.
package cluster

import (
	"cmp"
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtclusters/status,verbs=patch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates,verbs=get;list;watch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedeployments,verbs=get;list;watch
// +kubebuilder:rbac:groups=controlplane.cluster.x-k8s.io,resources=*,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,verbs=get;list;watch

type reconciler struct {
	controllers.Shared
	client    client.Client
	reports   *report.Reporter
	connector *infracluster.Connector
	// controlPlanes watches each kind of control plane from when a cluster first uses it.
	controlPlanes external.ObjectTracker
	inNamespace   handler.EventHandler
}

// pass is one reconcile of one KubevirtCluster.
type pass struct {
	*reconciler
	infraCluster *infrav1.KubevirtCluster
	report       *report.Report
	session      *infracluster.Session
	// cluster is nil when it does not exist, which a deletion must bear.
	cluster *clusterv1.Cluster
	// infra is the namespace of the control plane Service.
	infra *infracluster.Access
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	infraCluster := &infrav1.KubevirtCluster{}
	if err := r.client.Get(ctx, req.NamespacedName, infraCluster); err != nil || r.Skips(infraCluster) || annotations.IsExternallyManaged(infraCluster) {
		r.connector.Release(req.NamespacedName)
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if r.reports.Outdated(infraCluster) {
		return ctrl.Result{}, nil
	}
	cluster, err := util.GetOwnerCluster(ctx, r.client, infraCluster.ObjectMeta)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	p := &pass{reconciler: r, infraCluster: infraCluster, cluster: cluster, report: r.reports.Begin(infraCluster)}
	if p.report.Paused(cluster) {
		return p.report.Finish(ctx, nil)
	}

	p.session = r.connector.Begin(req.NamespacedName)
	defer p.session.End()
	if infraCluster.DeletionTimestamp.IsZero() {
		return p.report.Finish(ctx, p.sync(ctx))
	}
	return p.report.Finish(ctx, p.delete(ctx))
}

func (p *pass) sync(ctx context.Context) error {
	if p.cluster == nil || p.isCopy() {
		return p.report.Fail(clusterv1.ReadyCondition,
			problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for a Cluster to name this KubevirtCluster in its infrastructureRef"))
	}
	id, err := identity.Ensure(ctx, p.client, p.cluster)
	if err != nil {
		return p.report.Fail(clusterv1.ReadyCondition, err)
	}
	identity.Stamp(p.infraCluster, p.cluster, id)

	status := &p.infraCluster.Status
	if err := p.connect(ctx); err != nil {
		_ = p.report.Fail(infrav1.InfraReachableCondition, err)
		// A provisioned cluster has lost nothing just because it cannot be seen.
		if !status.Ready {
			p.report.Summarize(infrav1.InfraReachableCondition)
		}
		return err
	}
	p.report.True(infrav1.InfraReachableCondition, infrav1.ReasonConnected, "")

	err = errors.Join(p.syncEndpoint(ctx), p.syncFailureDomains(ctx))
	// Together, as the control plane picks its first zone the moment that the cluster is provisioned.
	if err == nil {
		status.Ready, status.Initialization.Provisioned = true, new(true)
	}
	if status.Ready {
		p.report.Summarize(infrav1.LoadBalancerAvailableCondition)
	} else {
		p.report.Summarize(infrav1.LoadBalancerAvailableCondition, infrav1.FailureDomainsResolvedCondition)
	}
	return err
}

// isCopy is true if the owner reference came with the manifest of another KubevirtCluster, whose Service it would take.
func (p *pass) isCopy() bool {
	return p.cluster != nil && p.cluster.Spec.InfrastructureRef.IsDefined() && p.cluster.Spec.InfrastructureRef.Name != p.infraCluster.Name
}

func (p *pass) delete(ctx context.Context) error {
	if p.isCopy() || !controllerutil.ContainsFinalizer(p.infraCluster, infrav1.ClusterFinalizer) {
		controllerutil.RemoveFinalizer(p.infraCluster, infrav1.ClusterFinalizer)
		return nil
	}
	err := p.connect(ctx)
	if err == nil {
		err = p.removeService(ctx)
	}
	if err != nil {
		return p.report.Fail(clusterv1.ReadyCondition, err)
	}
	return nil
}

func (p *pass) connect(ctx context.Context) (err error) {
	spec := &p.infraCluster.Spec
	p.infra, err = p.session.Connect(ctx, infracluster.Target{
		SecretRef: spec.InfraClusterSecretRef,
		Namespace: cmp.Or(p.infraCluster.Annotations[infrav1.InfraNamespaceAnnotation], spec.ControlPlaneServiceTemplate.ObjectMeta.Namespace),
		Leaving:   !p.infraCluster.DeletionTimestamp.IsZero(),
	})
	if err != nil {
		return err
	}
	return identity.Pin(ctx, p.client, p.infra, p.infraCluster, p.cluster)
}
