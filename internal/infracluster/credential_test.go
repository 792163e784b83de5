package infracluster_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
)

func parse(policy infracluster.Policy, kubeconfig []byte) error {
	_, _, err := policy.Parse(&corev1.Secret{Data: map[string][]byte{"kubeconfig": kubeconfig}})
	return err
}

func TestAKubeconfigMayNotRunCommandsOrReadFiles(t *testing.T) {
	g := NewWithT(t)
	command := clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		Command: "true", APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
	}}
	for field, user := range map[string]clientcmdapi.AuthInfo{
		"exec":               command,
		"auth-provider":      {AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc"}},
		"tokenFile":          {TokenFile: "token"},
		"client-certificate": {ClientCertificate: "tls.crt"},
		"client-key":         {ClientKey: "tls.key"},
	} {
		g.Expect(parse(infracluster.Policy{}, kubeconfigFor(g, "127.0.0.1", user))).
			To(haveReason(infrav1.ReasonCredentialRefused, field, "--allow-unsafe-kubeconfigs"))
	}
	g.Expect(parse(infracluster.Policy{AllowUnsafeKubeconfigs: true}, kubeconfigFor(g, "127.0.0.1", command))).To(Succeed())
}

func TestABrokenKubeconfigIsNamedButNotQuoted(t *testing.T) {
	g := NewWithT(t)
	for text, cause := range map[string]string{"": "missing or empty", "users: hunter2": "not a kubeconfig", "current-context: hunter2": "current-context"} {
		g.Expect(parse(infracluster.Policy{}, []byte(text))).
			To(And(haveReason(infrav1.ReasonCredentialInvalid, cause), Not(MatchError(ContainSubstring("hunter2")))))
	}
}
