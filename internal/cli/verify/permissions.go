package verify

import (
	"context"
	"fmt"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/csi-bridge/controller"
)

// reclaimRights holds what the credential lacks to remove storage that is retained. No credential of Berth's has these
// permissions, as they would reach every namespace's volumes.
type reclaimRights struct{ volumes, snapshots []string }

// checkPermissions fails unless the credential may do what a CSI controller does, and run and migrate a VM besides.
func (r *run) checkPermissions(ctx context.Context) (lacks reclaimRights, err error) {
	missing := func(namespace string, rules ...rbacv1.PolicyRule) (denied []string) {
		if err == nil {
			denied, err = accounts.Missing(ctx, r.conn, namespace, rules)
		}
		return denied
	}
	kubevirt := kubevirtv1.GroupVersion.Group
	needed := slices.Concat(
		missing(r.Namespace, controller.InfraRules()...),
		missing(r.Namespace, rule(kubevirt, "virtualmachines", "create", "delete"), rule(kubevirt, "virtualmachineinstances", "delete"),
			rule(kubevirt, "virtualmachineinstancemigrations", "create", "delete")),
		missing("", controller.InfraClusterRules()...),
		missing("", rule(snapshotv1.GroupName, "volumesnapshotclasses", "list", "watch"), rule(kubevirt, "kubevirts", "list")),
	)
	if len(needed) > 0 {
		return lacks, fmt.Errorf("the credential may not: %s; `berth credentials rbac -n %s` prints an account that may", strings.Join(needed, "; "), r.Namespace)
	}
	lacks.volumes = missing("", rule(corev1.GroupName, "persistentvolumes", "patch"))
	lacks.snapshots = missing("", rule(snapshotv1.GroupName, "volumesnapshotcontents", "get", "patch", "delete"))
	return lacks, err
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}
