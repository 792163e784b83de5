package testenv

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
)

// User is an identity with limited permissions.
type User struct {
	// Name is also the name of the ClusterRole that holds the user's rules.
	Name       string
	Config     *rest.Config
	Kubeconfig []byte
}

// User adds a user who may do only what the rules allow, in every namespace.
func (s *Server) User(t testing.TB, rules ...rbacv1.PolicyRule) User {
	t.Helper()
	meta := metav1.ObjectMeta{Name: "user-" + rand.String(8)}
	s.Create(t, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: meta.Name}},
	})
	s.signing.Lock()
	user, err := s.env.AddUser(envtest.User{Name: meta.Name}, s.Config)
	s.signing.Unlock()
	if err != nil {
		t.Fatal(err)
	}
	kubeconfig, err := user.KubeConfig()
	if err != nil {
		t.Fatal(err)
	}
	return User{Name: meta.Name, Config: user.Config(), Kubeconfig: kubeconfig}
}

// Grant lets a user do more.
func (s *Server) Grant(t testing.TB, user User, group, resource string, verbs ...string) {
	t.Helper()
	role := &rbacv1.ClusterRole{}
	err := s.Client.Get(t.Context(), client.ObjectKey{Name: user.Name}, role)
	if err == nil {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs})
		err = s.Client.Update(t.Context(), role)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// CAPKRules are the permissions of the infra credential that CAPK's users have.
var CAPKRules = []rbacv1.PolicyRule{
	{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachines", "virtualmachineinstances"}, Verbs: []string{"*"}},
	{APIGroups: []string{""}, Resources: []string{"secrets", "services"}, Verbs: []string{"*"}},
	{APIGroups: []string{"cdi.kubevirt.io"}, Resources: []string{"datavolumes"}, Verbs: []string{"get", "list", "watch"}},
}
