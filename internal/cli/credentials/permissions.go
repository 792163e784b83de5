// Package credentials makes the RBAC and the Secret through which Berth uses one namespace of an external infra cluster.
package credentials

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/config"
)

// Permissions are what a credential may do in its namespace, and everywhere.
type Permissions struct{ Namespaced, ClusterWide []rbacv1.PolicyRule }

var (
	// clusterWide are read outside the namespace.
	clusterWide = []string{
		"namespaces", "nodes", "persistentvolumes", "storageclasses", "storageprofiles", "cdiconfigs", "volumesnapshotclasses",
		"virtualmachineclusterinstancetypes", "virtualmachineclusterpreferences", "kubevirts", "cdis",
		"validatingadmissionpolicies", "validatingadmissionpolicybindings",
	}
	// withheld would let one namespace's credential change everybody's roles.
	withheld = []string{"clusterroles", "clusterrolebindings"}
	// storage is what a bridge changes, and machines what it only reads.
	storage = []string{
		"datavolumes", "persistentvolumeclaims", "volumesnapshots", "events",
		"virtualmachines/addvolume", "virtualmachines/removevolume", "virtualmachineinstances/removevolume", "virtualmachines/restart",
	}
	machines = []string{"virtualmachines", "virtualmachineinstances", "virtualmachineinstancemigrations"}
)

// ForManager returns the manager's permissions on a local infra cluster, confined to one namespace. Deriving them keeps
// them in step with the code.
func ForManager() Permissions {
	var role rbacv1.ClusterRole
	utilruntime.Must(yaml.UnmarshalStrict(config.InfraRole, &role))
	return Permissions{
		Namespaced:  only(role.Rules, func(r string) bool { return !slices.Contains(clusterWide, r) && !slices.Contains(withheld, r) }),
		ClusterWide: only(role.Rules, among(clusterWide)),
	}
}

// ForBridge returns the permissions of a credential that serves one StorageBridge. It cannot make a VM or change its
// spec, except by hot-plug, and reads no Secret.
func ForBridge() Permissions {
	manager := ForManager()
	reads := only(manager.Namespaced, among(machines))
	for i := range reads {
		reads[i].Verbs = []string{"get", "list", "watch"}
	}
	return Permissions{
		Namespaced:  append(only(manager.Namespaced, among(storage)), reads...),
		ClusterWide: only(manager.ClusterWide, func(r string) bool { return !strings.HasPrefix(r, "virtualmachinecluster") }),
	}
}

func among(resources []string) func(string) bool {
	return func(resource string) bool { return slices.Contains(resources, resource) }
}

// only narrows rules to the resources that keep accepts.
func only(rules []rbacv1.PolicyRule, keep func(resource string) bool) []rbacv1.PolicyRule {
	var kept []rbacv1.PolicyRule
	for _, rule := range rules {
		rule.Resources = slices.DeleteFunc(slices.Clone(rule.Resources), func(resource string) bool { return !keep(resource) })
		if len(rule.Resources) > 0 {
			kept = append(kept, rule)
		}
	}
	return kept
}
