package deploy

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// sidecarRules are what the four sidecars need in the tenant. They get no Secrets, as the driver takes none, and no Pods,
// as the resizer does not look for volumes in use.
func sidecarRules() []rbacv1.PolicyRule {
	const storage, snapshot = "storage.k8s.io", "snapshot.storage.k8s.io"
	read := func(group, resource string, more ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: append([]string{"get", "list", "watch"}, more...)}
	}
	write := func(group, resource string, verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
	}
	return []rbacv1.PolicyRule{
		read("", "nodes"),
		read("", "persistentvolumes", "create", "patch", "delete"),
		read("", "persistentvolumeclaims", "update"),
		write("", "persistentvolumeclaims/status", "patch"),
		write("", "events", "create", "update", "patch"),
		read(storage, "csinodes"),
		read(storage, "storageclasses"),
		read(storage, "volumeattributesclasses"),
		read(storage, "volumeattachments", "patch"),
		write(storage, "volumeattachments/status", "patch"),
		read(snapshot, "volumesnapshotclasses"),
		read(snapshot, "volumesnapshots", "update"),
		read(snapshot, "volumesnapshotcontents", "update", "patch"),
		write(snapshot, "volumesnapshotcontents/status", "update", "patch"),
	}
}

// account returns a ServiceAccount, and roles of the same name for its namespace and for the cluster, where there are rules.
func account(meta metav1.ObjectMeta, rules, clusterRules []rbacv1.PolicyRule) []client.Object {
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: meta.Namespace, Name: meta.Name}}
	role := func(kind string) rbacv1.RoleRef {
		return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: kind, Name: meta.Name}
	}
	objects := []client.Object{&corev1.ServiceAccount{ObjectMeta: meta}}
	if len(rules) > 0 {
		objects = append(objects, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: role("Role"), Subjects: subjects})
	}
	if meta.Namespace = ""; len(clusterRules) > 0 {
		objects = append(objects, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: clusterRules},
			&rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: role("ClusterRole"), Subjects: subjects})
	}
	return objects
}
