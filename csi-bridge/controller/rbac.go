package controller

import rbacv1 "k8s.io/api/rbac/v1"

// InfraRules are what the controller uses in the namespace of the tenant's VMs. It cannot change a VM's spec, except by
// hot-plug.
func InfraRules() []rbacv1.PolicyRule { return append(EssentialInfraRules(), OptionalInfraRules()...) }

// OptionalInfraRules are the part of InfraRules that the controller can work without. An attach may then make a migration
// fail, and a VM that cannot start keeps its volumes.
func OptionalInfraRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow("kubevirt.io", []string{"virtualmachineinstancemigrations"}, "get", "list", "watch"),
		allow("subresources.kubevirt.io", []string{"virtualmachines/restart"}, "update"),
	}
}

// EssentialInfraRules are the rest of InfraRules.
func EssentialInfraRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow("cdi.kubevirt.io", []string{"datavolumes"}, "get", "list", "watch", "create", "patch", "delete"),
		allow("", []string{"persistentvolumeclaims"}, "get", "list", "watch", "patch"),
		allow("", []string{"events"}, "list", "watch"),
		allow("snapshot.storage.k8s.io", []string{"volumesnapshots"}, "get", "list", "watch", "create", "patch", "delete"),
		allow("kubevirt.io", []string{"virtualmachines", "virtualmachineinstances"}, "get", "list", "watch"),
		allow("subresources.kubevirt.io", []string{
			"virtualmachines/addvolume", "virtualmachines/removevolume", "virtualmachineinstances/removevolume",
		}, "update"),
	}
}

// InfraClusterRules are the cluster-wide reads that tell where a volume is. Without them the controller goes by Config,
// and refuses a volume whose zone it cannot know.
func InfraClusterRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow("storage.k8s.io", []string{"storageclasses"}, "get", "list", "watch"),
		allow("cdi.kubevirt.io", []string{"storageprofiles"}, "list", "watch"),
		allow("cdi.kubevirt.io", []string{"cdiconfigs"}, "get"),
		allow("", []string{"persistentvolumes"}, "get"),
		allow("", []string{"nodes"}, "list", "watch"),
	}
}

// TenantRules are what the controller needs in the tenant's lease namespace. The sidecars' needs come on top.
func TenantRules() []rbacv1.PolicyRule {
	hold := allow("coordination.k8s.io", []string{"leases"}, "get", "update")
	hold.ResourceNames = []string{LeaseName}
	return []rbacv1.PolicyRule{allow("coordination.k8s.io", []string{"leases"}, "create"), hold}
}

// TenantClusterRules let the controller give a PersistentVolume the affinity that only its first attachment tells,
// see that a claim has been deleted, and tell how long attachments have waited.
func TenantClusterRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		allow("", []string{"persistentvolumes"}, "list", "patch"),
		allow("", []string{"nodes"}, "list"),
		allow("", []string{"persistentvolumeclaims"}, "get"),
		allow("storage.k8s.io", []string{"volumeattachments"}, "list", "watch"),
	}
}

func allow(group string, resources []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: resources, Verbs: verbs}
}
