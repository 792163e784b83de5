package infracluster

import (
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var accountKinds = []*kind{
	known(kind{object: &corev1.ServiceAccount{}, namespaced: true, ofTenants: true}),
	known(kind{object: &rbacv1.Role{}, namespaced: true, ofTenants: true}),
	known(kind{object: &rbacv1.RoleBinding{}, namespaced: true, ofTenants: true}),
	known(kind{object: &rbacv1.ClusterRole{}, ofTenants: true}),
	known(kind{object: &rbacv1.ClusterRoleBinding{}, ofTenants: true}),
}

// AccountPart reads the ServiceAccount, role or binding that has the kind and name of like. Through a Connector, the
// caches hold only those with a cluster name label.
func (i *Access) AccountPart(ctx context.Context, like client.Object) (client.Object, error) {
	for _, k := range accountKinds {
		if reflect.TypeOf(k.object) == reflect.TypeOf(like) {
			return View[client.Object]{i, k}.Get(ctx, like.GetName())
		}
	}
	return nil, fmt.Errorf("%T is no part of an account", like)
}
