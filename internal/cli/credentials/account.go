package credentials

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

// tokenTimeout covers the moment between applying an account and the infra cluster filling in its token.
const tokenTimeout = 30 * time.Second

// Account is a ServiceAccount in the infra namespace. Its Role, binding and token Secret have its name.
type Account struct{ Namespace, Name string }

// Objects returns what to apply to the infra cluster.
func (a Account) Objects(permissions Permissions) []client.Object {
	local := metav1.ObjectMeta{Namespace: a.Namespace, Name: a.Name}
	// No namespace has a colon, so two accounts never share a name.
	global := metav1.ObjectMeta{Name: a.Name + ":" + a.Namespace}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: a.Namespace, Name: a.Name}}
	token := &corev1.Secret{ObjectMeta: local, Type: corev1.SecretTypeServiceAccountToken}
	token.Annotations = map[string]string{corev1.ServiceAccountNameKey: a.Name}
	return []client.Object{
		&corev1.ServiceAccount{ObjectMeta: local},
		token,
		&rbacv1.Role{ObjectMeta: local, Rules: permissions.Namespaced},
		&rbacv1.RoleBinding{ObjectMeta: local, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: local.Name}},
		&rbacv1.ClusterRole{ObjectMeta: global, Rules: permissions.ClusterWide},
		&rbacv1.ClusterRoleBinding{ObjectMeta: global, Subjects: subjects, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: global.Name}},
	}
}

// Secret reads the account's token from the infra cluster, and returns the Secret for the management cluster. server
// is the address that the management cluster uses, if that is not the one in config.
func (a Account) Secret(ctx context.Context, config *rest.Config, server string, name client.ObjectKey) (*corev1.Secret, error) {
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	token, err := a.token(ctx, config)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: "infra",
		Contexts:       map[string]*clientcmdapi.Context{"infra": {Cluster: "infra", AuthInfo: a.Name, Namespace: a.Namespace}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{a.Name: {Token: token}},
		Clusters: map[string]*clientcmdapi.Cluster{"infra": {
			Server: cmp.Or(server, config.Host), CertificateAuthorityData: config.CAData, TLSServerName: config.ServerName, InsecureSkipTLSVerify: config.Insecure,
		}},
	})
	if err != nil {
		return nil, err
	}
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name},
		Data:       map[string][]byte{infracluster.KubeconfigKey: kubeconfig, infracluster.NamespaceKey: []byte(a.Namespace)},
	}, nil
}

func (a Account) token(ctx context.Context, config *rest.Config) (token string, err error) {
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return "", err
	}
	err = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, tokenTimeout, true, func(ctx context.Context) (bool, error) {
		secret, err := core.Secrets(a.Namespace).Get(ctx, a.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		token = string(secret.Data[corev1.ServiceAccountTokenKey])
		return token != "", nil
	})
	switch {
	case apierrors.IsNotFound(err):
		return "", fmt.Errorf("cluster %s has no Secret %s/%s; apply the output of `berth credentials rbac -n %[2]s --for %[4]s` to it first",
			config.Host, a.Namespace, a.Name, strings.TrimPrefix(a.Name, "berth-"))
	case err != nil:
		return "", fmt.Errorf("waiting for the token in Secret %s/%s of cluster %s: %w", a.Namespace, a.Name, config.Host, err)
	}
	return token, nil
}
