package vms

import (
	"context"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	strictjson "sigs.k8s.io/json"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// strictly has the API server refuse a key that it would otherwise drop. Only it knows which KubeVirt it serves.
const strictly = client.FieldValidation(metav1.FieldValidationStrict)

var (
	unknownField = regexp.MustCompile(`unknown field "((?:[^"\\]|\\.)*)"`)
	// KubeVirt's schema lets anything into these, and its webhook then drops what Kubernetes' metadata does not have.
	inMetadata = regexp.MustCompile(`^(template|dataVolumeTemplates\[\d+\])\.metadata\.`)
)

// CheckKeys asks the infra cluster, in a dry run, whether it knows every key of a template that can be decoded. Whatever else it
// holds against a VM is left for the machines to find. Any error but UnknownKeys means that it gave no answer.
func CheckKeys(ctx context.Context, infra *infracluster.Access, template *infrav1.VirtualMachineTemplateSpec) error {
	vm := &unstructured.Unstructured{Object: map[string]any{"spec": template.Spec}}
	vm.SetGroupVersionKind(kubevirtv1.VirtualMachineGroupVersionKind)
	vm.SetNamespace(infra.Namespace())
	vm.SetGenerateName("dry-run-")
	err := infra.Client().Create(ctx, vm, client.DryRunAll, strictly)
	if keys := append(refusedKeys(err), strayMetadata(template)...); len(keys) > 0 {
		return unknownKeys(keys)
	}
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return nil
	}
	return err
}

// refusedKeys returns the keys that a strict request was refused for. The API server tells them only in its message.
func refusedKeys(err error) (keys []string) {
	if !apierrors.IsBadRequest(err) {
		return nil
	}
	for _, match := range unknownField.FindAllStringSubmatch(err.Error(), -1) {
		keys = append(keys, match[1])
	}
	return keys
}

// strayMetadata returns the unknown keys in a template's nested metadata, which a strict request does not find.
func strayMetadata(template *infrav1.VirtualMachineTemplateSpec) (keys []string) {
	unknown, _ := strictjson.UnmarshalStrict(template.Spec.Raw, &kubevirtv1.VirtualMachineSpec{}, strictjson.DisallowUnknownFields) // Decode has passed.
	for _, err := range unknown {
		if field, ok := err.(strictjson.FieldError); ok && inMetadata.MatchString(field.FieldPath()) { //nolint:errorlint // They come unwrapped.
			keys = append(keys, "spec."+field.FieldPath())
		}
	}
	return keys
}

// unknownKeys is retried, as an upgrade of KubeVirt may end it.
func unknownKeys(keys []string) error {
	return problem.Unwatched(infrav1.ReasonUnknownKeys,
		"KubeVirt does not know %s in virtualMachineTemplate, and would drop that; correct the spelling in a new template, or upgrade KubeVirt",
		strings.Join(slices.Compact(slices.Sorted(slices.Values(keys))), ", "))
}
