package storagebridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/record"
)

// tokenLifetime is halved for renewal, which lets the manager be down, or the cluster paused, for a long weekend.
const tokenLifetime = 7 * 24 * time.Hour

// issuer is an account that tokens can be had for.
type issuer struct {
	server  *rest.Config
	account types.UID
	issue   func(*authenticationv1.TokenRequest) error
}

// syncCredentials returns nil wiring unless the controller has a credential for both sides. One that lacks some permission
// still serves, as most calls may work.
func (p *pass) syncCredentials(ctx context.Context, t *tenant) (*deploy.Wiring, report.Outcome) {
	tenantKubeconfig, tenantErr := p.tenantCredential(ctx, t)
	access, infraErr := p.infraCredential(ctx)
	var wiring *deploy.Wiring
	if tenantErr == nil && access != nil {
		wiring = &deploy.Wiring{InfraNamespace: p.infra.Namespace(), TenantKubeconfig: tenantKubeconfig, InfraKubeconfig: access.kubeconfig}
	}
	if tenantErr != nil || infraErr != nil {
		return wiring, report.Outcome{Err: errors.Join(tenantErr, infraErr)}
	}
	return wiring, report.Outcome{Reason: access.reason, Message: access.note}
}

func (p *pass) tenantCredential(ctx context.Context, t *tenant) ([]byte, error) {
	uid, err := p.keepInTenant(ctx, t, p.driver.ControllerAccess())
	if err != nil {
		return nil, err
	}
	return p.keepToken(ctx, deploy.Tenant, issuer{t.Config(), uid, func(request *authenticationv1.TokenRequest) error {
		account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: deploy.TenantNamespace, Name: deploy.ControllerName}}
		return t.SubResource("token").Create(ctx, account, request)
	}})
}

// keepToken keeps one side's Secret, and returns the kubeconfig in it.
func (p *pass) keepToken(ctx context.Context, side deploy.Side, from issuer) ([]byte, error) {
	secret, live := p.driver.Secret(side), &corev1.Secret{}
	if err := p.readOwned(ctx, secret.Name, live); err != nil {
		return nil, err
	}
	kubeconfig, err := deploy.Kubeconfig(from.server)
	if err != nil {
		return nil, err
	}
	token := live.Data[deploy.TokenKey]
	issued, _ := record.ReadToken(live) // A token with a spoilt record is simply renewed.
	if issued == nil || issued.Account != from.account || issued.Digest != digest(token) || !p.report.Before(issued.Renew.Time) {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))}}
		if err := from.issue(request); err != nil {
			return nil, fmt.Errorf("requesting a token from the %s cluster: %w", side, err)
		}
		token = []byte(request.Status.Token)
		// The server may grant less than was asked. The floor keeps one whose clock is wrong from being asked in a loop.
		half := min(max(request.Status.ExpirationTimestamp.Sub(p.Clock.Now()), 10*time.Minute), tokenLifetime) / 2
		issued = &record.Token{Account: from.account, Digest: digest(token), Renew: metav1.NewTime(p.Clock.Now().Add(half))}
		p.report.RevisitIn(half)
	}
	secret.Data = map[string][]byte{deploy.KubeconfigKey: kubeconfig, deploy.TokenKey: token}
	issued.Write(secret)
	_, err = p.keepOwned(ctx, secret, live)
	return kubeconfig, err
}

func digest(token []byte) string { return fmt.Sprintf("%.8x", sha256.Sum256(token)) }
