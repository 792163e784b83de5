package lab

import (
	"context"
	"errors"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

const certManagerCRDs testenv.CRDs = "test/lab/crds/cert-manager"

// issueCertificate issues the Certificate that Berth's webhook configuration asks to trust, if it asks for one.
func (s *ManagementCluster) issueCertificate(ctx context.Context, namespace string) error {
	configuration, err := find[admissionv1.ValidatingWebhookConfiguration](ctx, s.Client, "", "berth")
	if err != nil || configuration == nil {
		return err
	}
	name, asked := strings.CutPrefix(configuration.Annotations["cert-manager.io/inject-ca-from"], namespace+"/")
	if !asked {
		return nil
	}
	certificate := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "cert-manager.io/v1", "kind": "Certificate"}}
	if err := s.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, certificate); err != nil {
		return err
	}
	hosts, _, _ := unstructured.NestedStringSlice(certificate.Object, "spec", "dnsNames")
	secret, _, _ := unstructured.NestedString(certificate.Object, "spec", "secretName")
	issuer, err := controlplane.NewAuthority(name)
	if err != nil {
		return err
	}
	pair, err := issuer.Serving(hosts...)
	if err != nil {
		return err
	}
	for i := range configuration.Webhooks {
		configuration.Webhooks[i].ClientConfig.CABundle = issuer.Cert
	}
	return errors.Join(s.Client.Update(ctx, configuration), client.IgnoreAlreadyExists(s.Client.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: secret},
		Data:       map[string][]byte{corev1.TLSCertKey: pair.Cert, corev1.TLSPrivateKeyKey: pair.Key},
	})))
}
