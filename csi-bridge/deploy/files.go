package deploy

import (
	"encoding/json"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
)

// The keys of the controller's Secrets and ConfigMap, which are also the names of its files.
const (
	KubeconfigKey = "kubeconfig"
	TokenKey      = "token"
	ConfigKey     = "config.json"
)

// Side is one of the two clusters that the controller acts in.
type Side string

// The sides.
const (
	Tenant Side = "tenant"
	Infra  Side = "infra"
)

// Meta returns the metadata of the controller's Deployment and ConfigMap. They are named for the cluster, not the bridge, so
// that two bridges cannot run two controllers.
func (d Driver) Meta() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: d.Bridge.Namespace,
		Name:      d.Bridge.Spec.ClusterName + "-berth-csi",
		Labels:    d.Labels(),
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: infrav1.GroupVersion.String(), Kind: "StorageBridge", Name: d.Bridge.Name, UID: d.Bridge.UID, Controller: new(true),
		}},
	}
}

// Secret returns the Secret for one side's credential, still empty.
func (d Driver) Secret(side Side) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: d.Meta()}
	secret.Name += "-" + string(side)
	return secret
}

// Kubeconfig returns a kubeconfig with the server of config and nothing of its user. The token is a file beside it, because
// the sidecars read a kubeconfig once but a token file every minute.
func Kubeconfig(config *rest.Config) ([]byte, error) {
	config = rest.AnonymousClientConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	cluster := &clientcmdapi.Cluster{
		Server: config.Host, CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure,
	}
	if server, err := url.Parse(config.Host); err == nil && config.Proxy != nil {
		if proxy, err := config.Proxy(&http.Request{URL: server}); err == nil && proxy != nil {
			cluster.ProxyURL = proxy.String()
		}
	}
	const name = "default"
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: cluster},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {TokenFile: TokenKey}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

// ConfigMap returns the policy that the controller follows without a restart.
func (d Driver) ConfigMap(config controller.Config) (*corev1.ConfigMap, error) {
	text, err := json.MarshalIndent(config, "", "  ")
	return &corev1.ConfigMap{ObjectMeta: d.Meta(), Data: map[string]string{ConfigKey: string(text)}}, err
}
