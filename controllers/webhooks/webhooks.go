// Package webhooks keeps templates immutable. A CEL rule in the CRDs would not do: it cannot tell the dry run with which a
// ClusterClass finds out whether a template must be replaced.
package webhooks

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/cluster-api/util/topology"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

// +kubebuilder:webhookconfiguration:mutating=false,name=berth
// +kubebuilder:webhook:name=kubevirtmachinetemplates.berth.cluster.x-k8s.io,path=/validate-infrastructure-cluster-x-k8s-io-v1alpha1-kubevirtmachinetemplate,groups=infrastructure.cluster.x-k8s.io,versions=v1alpha1,resources=kubevirtmachinetemplates,verbs=update,mutating=false,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1
// +kubebuilder:webhook:name=kubevirtclustertemplates.berth.cluster.x-k8s.io,path=/validate-infrastructure-cluster-x-k8s-io-v1alpha1-kubevirtclustertemplate,groups=infrastructure.cluster.x-k8s.io,versions=v1alpha1,resources=kubevirtclustertemplates,verbs=update,mutating=false,failurePolicy=fail,sideEffects=None,admissionReviewVersions=v1

// Setup adds the webhooks to a manager, which then needs a certificate in order to start.
func Setup(_ context.Context, mgr ctrl.Manager, _ controllers.Shared) error {
	return errors.Join(
		freeze(mgr, &infrav1.KubevirtMachineTemplate{}, func(t *infrav1.KubevirtMachineTemplate) infrav1.KubevirtMachineSpec { return t.Spec.Template.Spec }),
		freeze(mgr, &infrav1.KubevirtClusterTemplate{}, func(t *infrav1.KubevirtClusterTemplate) infrav1.KubevirtClusterSpec { return t.Spec.Template.Spec }),
		mgr.AddReadyzCheck("webhooks", mgr.GetWebhookServer().StartedChecker()),
	)
}

func freeze[T client.Object, Spec any](mgr ctrl.Manager, kind T, spec func(T) Spec) error {
	return ctrl.NewWebhookManagedBy(mgr, kind).WithValidator(frozen[T, Spec]{spec}).Complete()
}

// frozen refuses changes to a template's spec.template.spec.
type frozen[T client.Object, Spec any] struct{ spec func(T) Spec }

func (frozen[T, Spec]) ValidateCreate(context.Context, T) (admission.Warnings, error) {
	return nil, nil
}
func (frozen[T, Spec]) ValidateDelete(context.Context, T) (admission.Warnings, error) {
	return nil, nil
}

func (f frozen[T, Spec]) ValidateUpdate(ctx context.Context, before, after T) (admission.Warnings, error) {
	request, err := admission.RequestFromContext(ctx)
	if err != nil || topology.IsDryRunRequest(request, after) {
		return nil, err
	}
	path, err := firstChange(field.NewPath("spec", "template", "spec"), f.spec(before), f.spec(after))
	if err != nil || path == nil {
		return nil, err
	}
	return nil, apierrors.NewInvalid(infrav1.GroupVersion.WithKind(request.Kind.Kind).GroupKind(), after.GetName(), field.ErrorList{
		field.Forbidden(path, "a template is immutable; create one with a new name, and refer to that"),
	})
}
