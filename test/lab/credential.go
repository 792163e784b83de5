package lab

import (
	"context"
	"errors"
	"os/exec"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/cli/credentials"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// CAPKPermissions are those of a credential made for CAPK, which reads no StorageClass, volume or host.
func CAPKPermissions() credentials.Permissions {
	return credentials.Permissions{Namespaced: testenv.CAPKRules}
}

// Credential is access to one namespace of an infra cluster, kept in a Secret of the management cluster.
type Credential struct {
	Infra *Infra
	// Namespace is in the infra cluster.
	Namespace string
	Secret    client.ObjectKey
}

// IssueCredential follows the documented steps of `berth credentials`, for the manager or the bridge. Each call ends the last token.
func (l *Lab) IssueCredential(ctx context.Context, credential Credential, holder string) error {
	infra, token := credential.Infra, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: credential.Namespace, Name: "berth-" + holder}}
	apply := func(to client.Client, args ...string) error {
		args = slices.Concat([]string{"credentials", "--namespace", credential.Namespace, "--for", holder}, args)
		manifest, err := controlplane.Output(exec.CommandContext(ctx, Binary(), args...))
		if err != nil {
			return err
		}
		return testenv.Apply(ctx, to, manifest)
	}
	return errors.Join(
		ensureNamespace(ctx, infra.Client, credential.Namespace), ensureNamespace(ctx, l.Management.Client, credential.Secret.Namespace),
		client.IgnoreNotFound(infra.Client.Delete(ctx, token)),
		apply(infra.Client, "rbac"),
		apply(l.Management.Client, "secret", "--kubeconfig", infra.Kubeconfig, "--secret-name", credential.Secret.Name, "--secret-namespace", credential.Secret.Namespace),
	)
}

// AddCredential creates a credential with other permissions. Its ServiceAccount and roles are named after its infra namespace.
func (l *Lab) AddCredential(ctx context.Context, credential Credential, permissions credentials.Permissions) error {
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
