package lab

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Permissions are what an infra credential may do in its namespace, and everywhere.
type Permissions struct{ Namespaced, ClusterWide []rbacv1.PolicyRule }

// CAPKPermissions are those of a credential made for CAPK, which reads no StorageClass, volume or host.
func CAPKPermissions() Permissions { return Permissions{Namespaced: testenv.CAPKRules} }

// BerthPermissions are those that Berth ships for a local infra cluster.
func (l *Lab) BerthPermissions(ctx context.Context) (Permissions, error) {
	role := &rbacv1.ClusterRole{}
	err := l.Management.Client.Get(ctx, client.ObjectKey{Name: "berth-local-infra"}, role)
	return Permissions{ClusterWide: role.Rules}, err
}

// Credential is access to one namespace of an infra cluster, kept in a Secret of the management cluster.
type Credential struct {
	Infra *Infra
	// Namespace is in the infra cluster. The ServiceAccount and the roles there have its name too.
	Namespace string
	Secret    client.ObjectKey
}

// AddCredential creates the credential's namespaces, ServiceAccount, roles and Secret.
func (l *Lab) AddCredential(ctx context.Context, credential Credential, permissions Permissions) error {
	infra, name := credential.Infra, credential.Namespace
	if err := errors.Join(ensureNamespace(ctx, infra.Client, name), ensureNamespace(ctx, l.Management.Client, credential.Secret.Namespace)); err != nil {
		return err
	}
	namespaced, clusterWide := metav1.ObjectMeta{Namespace: name, Name: name}, metav1.ObjectMeta{Name: name}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: name, Name: name}}
	err := Create(ctx, infra.Client,
		&corev1.ServiceAccount{ObjectMeta: namespaced},
		&rbacv1.Role{ObjectMeta: namespaced, Rules: permissions.Namespaced},
		&rbacv1.RoleBinding{ObjectMeta: namespaced, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name}},
		&rbacv1.ClusterRole{ObjectMeta: clusterWide, Rules: permissions.ClusterWide},
		&rbacv1.ClusterRoleBinding{ObjectMeta: clusterWide, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: name}},
	)
	if err != nil {
		return err
	}
	config, err := infra.ServiceAccount(ctx, name, name)
	if err != nil {
		return err
	}
	kubeconfig, err := controlplane.Kubeconfig(config, name)
	if err != nil {
		return err
	}
	return Create(ctx, l.Management.Client, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: credential.Secret.Namespace, Name: credential.Secret.Name},
		Data:       map[string][]byte{"kubeconfig": kubeconfig},
	})
}
