package gauges

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/infracluster"
)

var (
	credentialExpiry = describe("berth_cluster_credential_expiry_timestamp_seconds", "When a token or client certificate expires, if it does.", "credential")
	// An API server may grant tokens of an hour, so no fixed margin tells that a renewal is overdue.
	credentialLifetime = describe("berth_cluster_credential_lifetime_seconds", "How long it was issued for.", "credential")
)

// credential names a Secret, and the cache that has it.
type credential struct {
	in     client.Reader
	secret client.ObjectKey
}

func (c *collector) reportCredentials(ctx context.Context, of *cluster) error {
	credentials, err := c.credentialsOf(ctx, of)
	if err != nil {
		return err
	}
	for name, credential := range credentials {
		// A cache answers with an error for a namespace that it leaves out, and one cluster's reference would fail every scrape.
		if _, cached := c.Namespaces[credential.secret.Namespace]; !cached && c.Namespaces != nil {
			continue
		}
		secret := &corev1.Secret{}
		if err := credential.in.Get(ctx, credential.secret, secret, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return err
		}
		if valid := c.validities.of(secret); !valid.until.IsZero() {
			of.gauge(credentialExpiry, float64(valid.until.Unix()), name)
			of.gauge(credentialLifetime, valid.until.Sub(valid.from).Seconds(), name)
		}
	}
	return nil
}

func (c *collector) credentialsOf(ctx context.Context, of *cluster) (map[string]credential, error) {
	credentials := map[string]credential{}
	if bridge := of.servingBridge(); bridge != nil {
		driver := deploy.Driver{Bridge: bridge}
		credentials["csi-tenant"] = credential{c.issued, client.ObjectKeyFromObject(driver.Secret(deploy.Tenant))}
		credentials["csi-infra"] = credential{c.issued, client.ObjectKeyFromObject(driver.Secret(deploy.Infra))}
		if supplied := bridge.Spec.InfraClusterSecretRef; supplied != nil {
			credentials["csi-infra"] = credential{c.held, infracluster.SecretName(of.Namespace, supplied)}
		}
	}
	if ref := of.Spec.InfrastructureRef; ref.Kind == infrav1.ClusterKind {
		infraCluster := &infrav1.KubevirtCluster{}
		err := c.objects.Get(ctx, client.ObjectKey{Namespace: of.Namespace, Name: ref.Name}, infraCluster, client.UnsafeDisableDeepCopy)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if ref := infraCluster.Spec.InfraClusterSecretRef; ref != nil {
			credentials["infra"] = credential{c.held, infracluster.SecretName(of.Namespace, ref)}
		}
	}
	return credentials, nil
}
