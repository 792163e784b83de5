package controlplane

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// tokenLifetime outlasts a lab that is left running.
const tokenLifetime = 30 * 24 * time.Hour

func (a *APIServer) anonymous() *rest.Config {
	return &rest.Config{
		Host:            "https://" + a.Address.String(),
		TLSClientConfig: rest.TLSClientConfig{CAData: a.Authority.Cert},
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	}
}

// User returns a connection that authenticates with a client certificate.
func (a *APIServer) User(name string, groups ...string) (*rest.Config, error) {
	pair, err := a.Authority.Client(name, groups...)
	if err != nil {
		return nil, err
	}
	config := a.anonymous()
	config.CertData, config.KeyData = pair.Cert, pair.Key
	return config, nil
}

// ServiceAccount returns a connection that authenticates with a token of an existing ServiceAccount.
func (a *APIServer) ServiceAccount(ctx context.Context, namespace, name string) (*rest.Config, error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	request := &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLifetime.Seconds()))},
	}
	if err := a.Client.SubResource("token").Create(ctx, account, request); err != nil {
		return nil, fmt.Errorf("requesting a token for %s/%s: %w", namespace, name, err)
	}
	config := a.anonymous()
	config.BearerToken = request.Status.Token
	return config, nil
}

// WriteKubeconfig saves a connection to this server under a name, and returns the file's path.
func (a *APIServer) WriteKubeconfig(name string, config *rest.Config) (string, error) {
	data, err := Kubeconfig(config, "")
	if err != nil {
		return "", err
	}
	return a.supervisor.WriteFile(filepath.Join(a.Name, name+".kubeconfig"), data)
}

// Kubeconfig renders a connection as a self-contained kubeconfig. The namespace may be empty.
func Kubeconfig(config *rest.Config, namespace string) ([]byte, error) {
	const name = "lab"
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{name: {
			Token: config.BearerToken, ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
		}},
	})
}
