package cluster

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/external"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// templatePaths are where control planes refer to their machine template: by the v1beta2 contract, by v1beta1, and in Talos.
var templatePaths = [][]string{
	{"spec", "machineTemplate", "spec", "infrastructureRef"},
	{"spec", "machineTemplate", "infrastructureRef"},
	{"spec", "infrastructureTemplate"},
}

// controlPlaneTemplate returns the name of the control plane's KubevirtMachineTemplate. A hosted control plane has none.
func (p *pass) controlPlaneTemplate(ctx context.Context) (string, error) {
	ref := p.Cluster.Spec.ControlPlaneRef
	if !ref.IsDefined() {
		return "", nil
	}
	controlPlane, err := external.GetObjectFromContractVersionedRef(ctx, p.templates, ref, p.Cluster.Namespace)
	if apierrors.IsNotFound(err) {
		// Its kind is watched only once an object has shown which version to use.
		return "", problem.Polled(infrav1.ReasonWaitingForControlPlane, "waiting for %s %s to exist", ref.Kind, ref.Name)
	}
	if err != nil {
		return "", fmt.Errorf("reading %s %s: %w", ref.Kind, ref.Name, err)
	}
	err = p.controlPlanes.Watch(ctrl.LoggerFrom(ctx), controlPlane, p.reads.Wake(), predicate.GenerationChangedPredicate{})
	if err != nil {
		return "", err
	}
	for _, path := range templatePaths {
		if ref, _, _ := unstructured.NestedStringMap(controlPlane.Object, path...); ref["kind"] == infrav1.MachineTemplateKind {
			return ref["name"], nil
		}
	}
	return "", nil
}

// workerTemplates returns the names of the templates of the cluster's MachineDeployments.
func (p *pass) workerTemplates(ctx context.Context) ([]string, error) {
	var deployments clusterv1.MachineDeploymentList
	err := p.Client.List(ctx, &deployments, client.InNamespace(p.Cluster.Namespace), client.MatchingFields{clusterIndex: p.Cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, deployment := range deployments.Items {
		if ref := deployment.Spec.Template.Spec.InfrastructureRef; ref.Kind == infrav1.MachineTemplateKind {
			names = append(names, ref.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
