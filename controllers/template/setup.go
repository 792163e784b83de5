// Package template tells cluster-autoscaler what a Node will look like before there is one, so that it can scale a
// MachineDeployment from zero: the capacity on the KubevirtMachineTemplate, and the labels on the deployment. It also finds a
// template's misspelt keys before a machine is made from it.
package template

import (
	"context"
	"errors"

	"k8s.io/utils/lru"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates;kubevirtclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates/status,verbs=patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedeployments,verbs=get;list;watch;patch

const templateIndex = "template.name"

// Setup adds the reconcilers to a manager.
func Setup(ctx context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	err := mgr.GetFieldIndexer().IndexField(ctx, &clusterv1.MachineDeployment{}, templateIndex, func(obj client.Object) []string {
		return []string{templateOf(obj.(*clusterv1.MachineDeployment))}
	})
	if err != nil {
		return err
	}
	changed := controllers.SpecOrAnnotationsChanged
	begin := func(name string, kind client.Object) (reconciler, *builder.Builder) {
		base, b := shared.NewBase(mgr, name)
		r := reconciler{base, controllers.NewReads()}
		return r, b.For(kind).Watches(&clusterv1.Cluster{}, r.reads.Wake(), changed).Watches(&infrav1.KubevirtCluster{}, r.reads.Wake(), changed)
	}
	capacity, templates := begin("template", &infrav1.KubevirtMachineTemplate{})
	templates.Watches(&clusterv1.MachineDeployment{}, handler.EnqueueRequestsFromMapFunc(requestForTemplate), changed)
	labels, deployments := begin("deployment", &clusterv1.MachineDeployment{})
	deployments.Watches(&infrav1.KubevirtMachineTemplate{}, labels.reads.Wake(), changed)
	return errors.Join(capacity.Build(templates, capacityReconciler{capacity, lru.New(remembered)}), labels.Build(deployments, labelReconciler{labels}))
}

type reconciler struct {
	*controllers.Base
	reads *controllers.Reads
}

func requestForTemplate(_ context.Context, deployment client.Object) []ctrl.Request {
	name := templateOf(deployment.(*clusterv1.MachineDeployment))
	if name == "" {
		return nil
	}
	return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: deployment.GetNamespace(), Name: name}}}
}

// connect opens the infra namespace that the template's machines would use in the cluster.
func connect(ctx context.Context, b *controllers.Base, user client.Object, template *infrav1.KubevirtMachineTemplate, parents site.Parents) (*infracluster.Access, error) {
	at, err := parents.OfTemplate(template)
	if err != nil {
		return nil, err
	}
	return at.ConnectFor(ctx, b.Connector, client.ObjectKeyFromObject(user))
}

// templateOf returns the name of the deployment's KubevirtMachineTemplate, or "".
func templateOf(deployment *clusterv1.MachineDeployment) string {
	if ref := deployment.Spec.Template.Spec.InfrastructureRef; ref.Kind == infrav1.MachineTemplateKind {
		return ref.Name
	}
	return ""
}
