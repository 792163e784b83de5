package infracluster_test

import (
	"net/http"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestAGrantListsNamespacesAndPatterns(t *testing.T) {
	for list, granted := range map[string]bool{
		"team-a": true, "x, team-a ,y": true, "team-*": true, "*": true, "*-a,\n": true,
		"": false, "team": false, "team-ab": false, "team-a team-b": false, "[": false,
	} {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shared", Annotations: map[string]string{infrav1.SharedWithAnnotation: list}}}
		NewWithT(t).Expect(infracluster.Grants(secret, "team-a")).To(Equal(granted), list)
	}
}

func TestAnotherNamespacesCredentialNeedsAGrantExceptToLeave(t *testing.T) {
	f := setup(t)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: server.Namespace(t), Name: "infra"},
		Data:       map[string][]byte{infracluster.KubeconfigKey: server.Kubeconfig},
	}
	server.Create(t, secret)
	annotate := func(key string) {
		secret.Annotations = map[string]string{key: f.namespace}
		f.Expect(server.Client.Update(t.Context(), secret)).To(Succeed())
	}
	staying := infracluster.Target{SecretRef: &corev1.ObjectReference{Namespace: secret.Namespace, Name: secret.Name}}
	leaving := infracluster.Target{SecretRef: staying.SecretRef, Leaving: true}
	refused := haveReason(infrav1.ReasonCredentialRefused, infrav1.SharedWithAnnotation)
	f.until(staying, refused)
	f.until(leaving, refused)

	annotate(infrav1.SharedWithAnnotation)
	f.until(staying, beAbsent())
	annotate(infrav1.UsedByAnnotation)
	f.until(staying, refused)
	f.until(leaving, beAbsent())

	policy := infracluster.Policy{CredentialNamespaces: []string{"elsewhere"}}
	f.Expect(policy.Admits(f.namespace, client.ObjectKeyFromObject(secret))).To(haveReason(infrav1.ReasonCredentialRefused, "--credential-namespaces"))
}

func TestARevokedCredentialShowsInEveryReadOnceARequestIsRefused(t *testing.T) {
	f := setup(t)
	var revoked atomic.Bool
	proxy := testenv.NewProxy(t, server.Config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if revoked.Load() {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
		} else {
			server.ServeHTTP(w, r)
		}
	})
	target := f.credential(proxy.Kubeconfig)
	f.until(target, beAbsent())
	infra, err := connect(t.Context(), f.connector, f.key("writer"), target)
	f.Expect(err).NotTo(HaveOccurred())

	revoked.Store(true)
	f.Expect(infra.Secrets().Fetch(t.Context(), "any")).Error().To(MatchError(apierrors.IsUnauthorized, "Unauthorized"))
	f.until(target, haveReason(infrav1.ReasonCredentialInvalid, "does not accept the credential"))
	revoked.Store(false)
	f.until(target, beAbsent())

	// The first listing of another kind is such a request too.
	revoked.Store(true)
	f.Expect(infra.HasOtherVMI(t.Context(), "any")).Error().To(HaveOccurred())
	f.until(target, haveReason(infrav1.ReasonCredentialInvalid, "does not accept the credential"))
}
