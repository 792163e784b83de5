package infracluster

import (
	"context"
	"slices"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// guardPart is a policy of config/guard, or the binding that makes it refuse.
type guardPart struct {
	*kind
	name string
}

var guardParts = func() (parts []guardPart) {
	for _, name := range []string{"berth-kept-volumes", "berth-kept-snapshots"} {
		for _, object := range []client.Object{&admissionregistrationv1.ValidatingAdmissionPolicy{}, &admissionregistrationv1.ValidatingAdmissionPolicyBinding{}} {
			parts = append(parts, guardPart{newKind(kind{fields: metav1.ObjectNameField + "=" + name}, object), name})
		}
	}
	return parts
}()

// CheckNamespaceGuard returns a problem unless the infra cluster refuses to delete a namespace with volumes that are to be kept.
func (i *Access) CheckNamespaceGuard(ctx context.Context) error {
	for _, part := range guardParts {
		obj, err := View[client.Object]{i, part.kind}.Peek(ctx, part.name)
		binding, isBinding := obj.(*admissionregistrationv1.ValidatingAdmissionPolicyBinding)
		var finding string
		remedy := "apply the output of `berth credentials rbac -n " + i.namespace + "` there, or upgrade Berth's install if it is the management cluster"
		switch {
		case IsUnreadable(err):
			finding, remedy = "cannot be read", "let the credential list and watch validatingadmissionpolicies and validatingadmissionpolicybindings"
		case apierrors.IsNotFound(err):
			finding = "is missing"
		case err != nil:
			return err
		case isBinding && (binding.Spec.PolicyName != part.name || !slices.Contains(binding.Spec.ValidationActions, admissionregistrationv1.Deny)):
			finding = "refuses nothing"
		default:
			continue
		}
		return problem.Stalled(infrav1.ReasonGuardMissing,
			"the infra cluster's %s %s %s, so deleting namespace %s may destroy volumes that are to be kept; %s", part.gvk.Kind, part.name, finding, i.namespace, remedy)
	}
	return nil
}
