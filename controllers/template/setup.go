// Package template tells cluster-autoscaler what a Node will look like before there is one, so that it can scale a
// MachineDeployment from zero: the capacity on the KubevirtMachineTemplate, and the labels on the deployment.
package template

import (
	"context"
	"errors"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/site"
)

// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates;kubevirtclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=infrastructure.cluster.x-k8s.io,resources=kubevirtmachinetemplates/status,verbs=patch
// +kubebuilder:rbac:groups=cluster.x-k8s.io,resources=machinedeployments,verbs=get;list;watch;patch

// Setup adds the reconcilers to a manager.
func Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	begin := func(name string, kind client.Object, list client.ObjectList, other client.Object) (*controllers.Base, *builder.Builder) {
		base, b := shared.NewBase(mgr, name)
		neighbours := handler.EnqueueRequestsFromMapFunc(controllers.InNamespace(base.Client, list))
		// A Cluster's annotations hold its pin.
		changed := builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))
		return base, b.For(kind).Watches(other, neighbours, changed).Watches(&clusterv1.Cluster{}, neighbours, changed).Watches(&infrav1.KubevirtCluster{}, neighbours, changed)
	}
	capacity, templates := begin("template", &infrav1.KubevirtMachineTemplate{}, &infrav1.KubevirtMachineTemplateList{}, &clusterv1.MachineDeployment{})
	labels, deployments := begin("deployment", &clusterv1.MachineDeployment{}, &clusterv1.MachineDeploymentList{}, &infrav1.KubevirtMachineTemplate{})
	return errors.Join(capacity.Build(templates, capacityReconciler{capacity}), labels.Build(deployments, labelReconciler{labels}))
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
