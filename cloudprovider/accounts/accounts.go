// Package accounts keeps the identity under which a tenant's CSI controller acts in the infra cluster.
package accounts

import (
	"context"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/apply"
	"github.com/capi-berth/berth/internal/infracluster"
)

// What the manager needs to make an account in the management cluster.
//
// +kubebuilder:rbac:groups="",resources=serviceaccounts,verbs=list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=serviceaccounts/token,verbs=create
// +kubebuilder:rbac:groups=rbac.authorization.k8s.io,resources=roles;rolebindings;clusterroles;clusterrolebindings,verbs=list;watch;create;patch;delete
//
// It has neither bind nor escalate, so it must itself hold what it grants.
//
// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=datavolumes,verbs=create;patch;delete
// +kubebuilder:rbac:groups=cdi.kubevirt.io,resources=cdiconfigs,verbs=get;list;watch
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=patch
// +kubebuilder:rbac:groups="",resources=events,verbs=list;watch
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshots,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups=snapshot.storage.k8s.io,resources=volumesnapshotclasses,verbs=get;list;watch
// +kubebuilder:rbac:groups=subresources.kubevirt.io,resources=virtualmachines/addvolume;virtualmachines/removevolume;virtualmachineinstances/removevolume,verbs=update

var keeperVerbs = []string{"list", "watch", "create", "patch", "delete"}

// Rules are what it takes to keep an account in a namespace, besides the permissions that the account gets.
func Rules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"serviceaccounts"}, Verbs: keeperVerbs},
		{APIGroups: []string{""}, Resources: []string{"serviceaccounts/token"}, Verbs: []string{"create"}},
		{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"roles", "rolebindings"}, Verbs: keeperVerbs},
	}
}

// ClusterRules are what it takes to give an account cluster-wide permissions, besides those permissions.
func ClusterRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles", "clusterrolebindings"}, Verbs: keeperVerbs}}
}

// Keep makes and repairs the parts of an account, and returns the UID of its ServiceAccount.
func Keep(ctx context.Context, infra *infracluster.Access, keeper *apply.Keeper, parts []client.Object) (types.UID, error) {
	return keeper.KeepAll(ctx, infra.Client(), parts, func(ctx context.Context, part client.Object) (metav1.Object, error) {
		live, err := infra.AccountPart(ctx, part)
		if apierrors.IsNotFound(err) {
			return &metav1.ObjectMeta{}, nil
		}
		return live, err
	})
}

// Token fills in a request for a token of an account.
func Token(ctx context.Context, infra *infracluster.Access, name string, request *authenticationv1.TokenRequest) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: infra.Namespace(), Name: name}}
	return infra.Client().SubResource("token").Create(ctx, account, request)
}

// Remove deletes the parts of an account, which ends its tokens. Their names derive from the cluster's ID, so they
// are nobody else's. A credential that may not delete cluster-wide parts has made none.
func Remove(ctx context.Context, infra *infracluster.Access, parts []client.Object) error {
	for _, part := range parts {
		err := client.IgnoreNotFound(infra.Client().Delete(ctx, part))
		if err != nil && (part.GetNamespace() != "" || !apierrors.IsForbidden(err)) {
			return fmt.Errorf("removing the CSI controller's account from the infra cluster: %w", err)
		}
	}
	return nil
}
