package storagebridge

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// A review of a credential's permissions takes some sixty requests, and no watch tells when they change. So one that found
// something missing is repeated on a timer, and any other only when a pass happens anyway.
const (
	failedReviewLife = 30 * time.Second
	reviewLife       = time.Hour
)

// review is what an external credential was found to lack.
type review struct {
	connection *infracluster.Connection
	supplied   bool
	expires    time.Time
	// The controller cannot work without what is missing in its namespace, and knows less without the rest.
	missing, missingClusterWide []string
	// optional are the optional rules that it has and so can grant, and missingOptional is what it lacks of the others.
	optional        []rbacv1.PolicyRule
	missingOptional []string
}

// infraAccess is the controller's way into the infra cluster.
type infraAccess struct {
	// kubeconfig is nil if the operator supplied the credential.
	kubeconfig   []byte
	reason, note string
}

// infraCredential may return both access and an error, if a supplied credential lacks some permission.
func (p *pass) infraCredential(ctx context.Context) (*infraAccess, error) {
	if p.infraErr != nil {
		return nil, p.infraErr
	}
	ref, supplied := p.site.SecretRef, p.bridge.Spec.InfraClusterSecretRef != nil
	if p.site.Borrowed() {
		// Even a token made with it would let this namespace reach every volume that the operator keeps beside its own.
		return nil, problem.Stalled(infrav1.ReasonCredentialRefused,
			"Secret %s/%s is outside namespace %s, where the CSI controller runs, and is not copied there; put a credential for the bridge in %[3]s, and name it in spec.infraClusterSecretRef",
			ref.Namespace, ref.Name, p.bridge.Namespace)
	}
	found, err := p.reviewCredential(ctx, supplied)
	if err != nil {
		return nil, err
	}
	access := &infraAccess{reason: infrav1.ReasonIssued}
	var notes []string
	if len(found.missingClusterWide) > 0 {
		notes = append(notes, "the CSI controller cannot look up where volumes are, as the credential may not, cluster-wide: "+strings.Join(found.missingClusterWide, "; "))
	}
	if len(found.missingOptional) > 0 {
		notes = append(notes, "an attach can make a migration fail, or a VM that cannot start can keep its volumes, as the credential may not: "+strings.Join(found.missingOptional, "; "))
	}
	access.note = strings.Join(notes, "; and ")
	var denied error
	if len(found.missing) > 0 {
		remedy := "grant that"
		if !supplied {
			remedy += " so that Berth can make the CSI controller an account, or name a credential for it in spec.infraClusterSecretRef"
		}
		denied = problem.Stalled(infrav1.ReasonPermissionDenied, "the credential in Secret %s may not, in infra namespace %s: %s. To go on, %s",
			ref.Name, p.infra.Namespace(), strings.Join(found.missing, "; "), remedy)
	}

	if supplied {
		access.reason = infrav1.ReasonSupplied
		return access, errors.Join(denied, p.removeAccount(ctx))
	}
	if denied != nil {
		return nil, denied
	}
	if access.kubeconfig, err = p.keepAccount(ctx, found); err != nil {
		return nil, err
	}
	return access, nil
}

// reviewCredential takes the manager's own permissions on trust, as they are shipped with it.
func (p *pass) reviewCredential(ctx context.Context, supplied bool) (review, error) {
	if p.site.SecretRef == nil {
		return review{optional: controller.OptionalInfraRules()}, nil
	}
	r := p.memory.review
	if r.connection != p.infra.Connection || r.supplied != supplied || !p.Clock.Now().Before(r.expires) {
		// A cache tells at no cost that the cluster is down, where each question would wait for its timeout.
		if _, err := p.infra.VMs().Get(ctx, p.Cluster.Name); infracluster.IsUnavailable(err) && !infracluster.IsUnreadable(err) {
			return r, err
		}
		rules, clusterRules := controller.EssentialInfraRules(), controller.InfraClusterRules()
		if !supplied {
			rules, clusterRules = slices.Concat(accounts.Rules(), rules), slices.Concat(accounts.ClusterRules(), clusterRules)
		}
		r = review{connection: p.infra.Connection, supplied: supplied, expires: p.Clock.Now().Add(reviewLife)}
		var err error
		if r.missing, err = accounts.Missing(ctx, p.infra.Connection, p.infra.Namespace(), rules); err != nil {
			return r, err
		}
		if r.missingClusterWide, err = accounts.Missing(ctx, p.infra.Connection, "", clusterRules); err != nil {
			return r, err
		}
		if err := r.addOptional(ctx); err != nil {
			return r, err
		}
		if len(r.missing) > 0 {
			r.expires = p.Clock.Now().Add(failedReviewLife)
		}
		p.memory.review = r
	}
	if len(r.missing) > 0 {
		p.report.RevisitIn(max(r.expires.Sub(p.Clock.Now()), time.Millisecond))
	}
	return r, nil
}

func (r *review) addOptional(ctx context.Context) error {
	for _, rule := range controller.OptionalInfraRules() {
		missing, err := accounts.Missing(ctx, r.connection, r.connection.Namespace(), []rbacv1.PolicyRule{rule})
		if err != nil {
			return err
		}
		if len(missing) == 0 {
			r.optional = append(r.optional, rule)
		}
		r.missingOptional = append(r.missingOptional, missing...)
	}
	return nil
}

// keepAccount returns the kubeconfig of the controller's own account in the infra cluster.
func (p *pass) keepAccount(ctx context.Context, found review) ([]byte, error) {
	account := record.Account{Namespace: p.infra.Namespace(), ClusterID: p.driver.ClusterID}
	if p.site.SecretRef != nil {
		account.Credential = p.site.SecretRef.Name
	}
	if last, err := record.ReadAccount(p.bridge); err != nil || last != nil && (last.Namespace != account.Namespace || last.ClusterID != account.ClusterID) {
		if err := p.removeAccount(ctx); err != nil {
			return nil, err
		}
	}
	account.Write(p.bridge)
	controllerutil.AddFinalizer(p.bridge, infrav1.AccountFinalizer)
	if err := p.report.Save(ctx); err != nil {
		return nil, err
	}

	uid, err := accounts.Keep(ctx, p.infra, &p.memory.infra, p.driver.InfraAccess(account.Namespace, len(found.missingClusterWide) == 0, found.optional...))
	if err != nil {
		return nil, err
	}
	server, _ := p.infra.Config()
	return p.keepToken(ctx, deploy.Infra, issuer{server, uid, func(request *authenticationv1.TokenRequest) error {
		return accounts.Token(ctx, p.infra, p.driver.InfraAccountName(), request)
	}})
}

// removeAccount removes the infra account that the bridge made, if it made one. It waits for a cluster that is down, but
// not for a credential that is gone or no longer accepted: deleting a namespace takes the Secret first.
func (p *pass) removeAccount(ctx context.Context) error {
	account, err := record.ReadAccount(p.bridge)
	if err != nil {
		return problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err)
	}
	if account != nil {
		driver := deploy.Driver{Bridge: p.bridge, ClusterID: account.ClusterID}
		infra, err := p.OfAccount(p.bridge, account).Connect(ctx, p.session)
		if err == nil {
			err = accounts.Remove(ctx, infra, driver.InfraAccess(account.Namespace, true))
		}
		if cause := problem.As(err); cause != nil && cause.Stalled || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			p.Recorder.Eventf(p.bridge, nil, corev1.EventTypeWarning, "AccountLeft", "Delete",
				"Delete ServiceAccount %s/%s, and the roles and bindings of that name, from the infra cluster by hand: %.600s", account.Namespace, driver.InfraAccountName(), err.Error())
		} else if err != nil {
			return err
		}
		secret := &corev1.Secret{}
		if err := p.owned.Get(ctx, client.ObjectKeyFromObject(p.driver.Secret(deploy.Infra)), secret); err == nil {
			if err := p.Client.Delete(ctx, secret); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	delete(p.bridge.Annotations, infrav1.AccountAnnotation)
	controllerutil.RemoveFinalizer(p.bridge, infrav1.AccountFinalizer)
	return nil
}
