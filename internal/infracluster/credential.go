package infracluster

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// The keys of a credential Secret.
const (
	KubeconfigKey = "kubeconfig"
	NamespaceKey  = "namespace"
)

// Policy limits what the author of an object can reach through the manager's own permissions.
type Policy struct {
	// RemoteOnly refuses objects that name no credential.
	RemoteOnly bool
	// CredentialNamespaces, unless it is empty, are the only namespaces whose credentials can be shared with others.
	CredentialNamespaces []string
	// AllowAnyLocalNamespace lets an object put infra objects in other namespaces of the management cluster.
	AllowAnyLocalNamespace bool
	// AllowUnsafeKubeconfigs accepts kubeconfigs that run commands or read the manager's files.
	AllowUnsafeKubeconfigs bool
}

// SecretName returns the credential that an object in the given namespace refers to.
func SecretName(namespace string, ref *corev1.ObjectReference) types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(ref.Namespace, namespace), Name: ref.Name}
}

// Parse returns the client configuration in a credential Secret, and the namespace that it names.
func (p Policy) Parse(secret *corev1.Secret) (*rest.Config, string, error) {
	return p.ParseKey(secret, KubeconfigKey)
}

// ParseKey is Parse for a kubeconfig under another key.
func (p Policy) ParseKey(secret *corev1.Secret, key string) (*rest.Config, string, error) {
	invalid := func(cause string) error {
		return problem.Stalled(infrav1.ReasonCredentialInvalid, "Secret %s/%s: %s", secret.Namespace, secret.Name, cause)
	}
	if len(secret.Data[key]) == 0 {
		return nil, "", invalid("the key " + key + " is missing or empty")
	}
	file, err := clientcmd.Load(secret.Data[key])
	if err != nil {
		// The parser's words could quote the credential.
		return nil, "", invalid("the key " + key + " is not a kubeconfig in YAML or JSON")
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil {
		return nil, "", invalid("the kubeconfig's current-context names no context")
	}
	if field := unsafeField(file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]); field != "" && !p.AllowUnsafeKubeconfigs {
		return nil, "", problem.Stalled(infrav1.ReasonCredentialRefused,
			"Secret %s/%s: the kubeconfig sets %s, which would run a command or read a file in the manager; "+
				"embed the credential, or start the manager with --allow-unsafe-kubeconfigs", secret.Namespace, secret.Name, field)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*file, file.CurrentContext, &clientcmd.ConfigOverrides{}, nil).ClientConfig()
	if err != nil {
		return nil, "", invalid(err.Error())
	}
	return config, cmp.Or(strings.TrimSpace(string(secret.Data[NamespaceKey])), current.Namespace, metav1.NamespaceDefault), nil
}

func unsafeField(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) string {
	switch {
	case cluster != nil && cluster.CertificateAuthority != "":
		return "certificate-authority"
	case user == nil:
		return ""
	case user.Exec != nil:
		return "exec"
	case user.AuthProvider != nil:
		return "auth-provider"
	case user.TokenFile != "":
		return "tokenFile"
	case user.ClientCertificate != "":
		return "client-certificate"
	case user.ClientKey != "":
		return "client-key"
	}
	return ""
}
