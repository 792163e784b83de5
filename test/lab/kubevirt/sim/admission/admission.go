// Package admission imitates the webhooks of KubeVirt and CDI.
package admission

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// Webhooks admits what clients send. The simulator's own writes skip the round trip and call the rules directly.
type Webhooks struct {
	// Client must not be cached: a webhook is often asked about an object that was made a moment ago.
	Client client.Client
}

type hook struct {
	name     string
	resource schema.GroupVersionResource
	// updates is whether updates are admitted as well as creations.
	updates bool
	handler http.Handler
}

// Install serves the webhooks on mux, and tells the API server to find them under url.
func (w *Webhooks) Install(ctx context.Context, mux *http.ServeMux, url string, caBundle []byte) error {
	scheme, kubevirt := w.Client.Scheme(), kubevirtv1.GroupVersion.WithResource
	vms, vmis, migrations := kubevirt("virtualmachines"), kubevirt("virtualmachineinstances"), kubevirt("virtualmachineinstancemigrations")
	serve := func(h hook) registrationv1.ValidatingWebhook {
		mux.Handle("POST /"+h.name, h.handler)
		return h.registration(url, caBundle)
	}

	validating := &registrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "virt-api-validator"}}
	for _, h := range []hook{
		{"virtualmachine-validator.kubevirt.io", vms, true, validate(w, w.validateVM)},
		{"virtualmachineinstances-validator.kubevirt.io", vmis, true, validate(w, validateVMI)},
		{"migration-validator.kubevirt.io", migrations, true, validate(w, w.validateMigration)},
		{"datavolume-validate.cdi.kubevirt.io", cdiv1.SchemeGroupVersion.WithResource("datavolumes"), true, validate(w, w.validateDataVolume)},
		{"virt-launcher-eviction-interceptor.kubevirt.io", schema.GroupVersionResource{Version: "v1", Resource: "pods/eviction"}, false,
			&admission.Webhook{Handler: admission.HandlerFunc(w.admitEviction)}},
	} {
		validating.Webhooks = append(validating.Webhooks, serve(h))
	}

	mutating := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "virt-api-mutator"}}
	for _, h := range []hook{
		{"virtualmachines-mutator.kubevirt.io", vms, true, admission.WithDefaulter(scheme, defaulter[*kubevirtv1.VirtualMachine](w.defaultVM))},
		{"virtualmachineinstances-mutator.kubevirt.io", vmis, false, admission.WithDefaulter(scheme, defaulter[*kubevirtv1.VirtualMachineInstance](w.defaultVMI))},
		{"migrations-mutator.kubevirt.io", migrations, false, admission.WithDefaulter(scheme, defaulter[*kubevirtv1.VirtualMachineInstanceMigration](defaultMigration))},
	} {
		r := serve(h)
		mutating.Webhooks = append(mutating.Webhooks, registrationv1.MutatingWebhook{
			Name: r.Name, ClientConfig: r.ClientConfig, Rules: r.Rules, SideEffects: r.SideEffects,
			TimeoutSeconds: r.TimeoutSeconds, AdmissionReviewVersions: r.AdmissionReviewVersions, MatchConditions: r.MatchConditions,
		})
	}
	if err := w.Client.Create(ctx, mutating); err != nil {
		return err
	}
	return w.Client.Create(ctx, validating)
}

func (h hook) registration(url string, caBundle []byte) registrationv1.ValidatingWebhook {
	operations := []registrationv1.OperationType{registrationv1.Create}
	if h.updates {
		operations = append(operations, registrationv1.Update)
	}
	return registrationv1.ValidatingWebhook{
		Name:         h.name,
		ClientConfig: registrationv1.WebhookClientConfig{URL: new(url + "/" + h.name), CABundle: caBundle},
		Rules: []registrationv1.RuleWithOperations{{Operations: operations, Rule: registrationv1.Rule{
			APIGroups: []string{h.resource.Group}, APIVersions: []string{h.resource.Version}, Resources: []string{h.resource.Resource},
		}}},
		MatchConditions:         []registrationv1.MatchCondition{{Name: "not-kubevirt", Expression: fmt.Sprintf("request.userInfo.username != %q", virt.User)}},
		SideEffects:             new(registrationv1.SideEffectClassNoneOnDryRun),
		TimeoutSeconds:          new(int32(30)),
		AdmissionReviewVersions: []string{"v1"},
	}
}

type defaulter[T client.Object] func(context.Context, T) error

func (d defaulter[T]) Default(ctx context.Context, obj T) error { return d(ctx, obj) }

// validator is given a nil old object on creation.
type validator[T client.Object] func(ctx context.Context, old, obj T) error

func validate[T client.Object](w *Webhooks, v func(ctx context.Context, old, obj T) error) http.Handler {
	return admission.WithValidator(w.Client.Scheme(), validator[T](v))
}

func (v validator[T]) ValidateCreate(ctx context.Context, obj T) (admission.Warnings, error) {
	var none T
	return nil, v(ctx, none, obj)
}

func (v validator[T]) ValidateUpdate(ctx context.Context, old, obj T) (admission.Warnings, error) {
	return nil, v(ctx, old, obj)
}

func (validator[T]) ValidateDelete(context.Context, T) (admission.Warnings, error) { return nil, nil }

// causes collects the reasons for a refusal.
type causes []metav1.StatusCause

func (c *causes) addf(field, format string, args ...any) {
	*c = append(*c, metav1.StatusCause{Type: metav1.CauseTypeFieldValueInvalid, Field: field, Message: fmt.Sprintf(format, args...)})
}

// err returns the 422 that KubeVirt answers with, or nil if there is no cause.
func (c causes) err() error {
	if len(c) == 0 {
		return nil
	}
	var messages []string
	for _, cause := range c {
		messages = append(messages, cause.Message)
	}
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusUnprocessableEntity,
		Reason:  metav1.StatusReasonInvalid,
		Message: strings.Join(messages, ", "),
		Details: &metav1.StatusDetails{Causes: c},
	}}
}

func invalid(field, format string, args ...any) error {
	var c causes
	c.addf(field, format, args...)
	return c.err()
}
