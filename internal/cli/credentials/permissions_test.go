package credentials_test

import (
	"testing"

	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"github.com/capi-berth/berth/cloudprovider/accounts"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/internal/cli/credentials"
)

func lacks(has, needs []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	_, uncovered := validation.Covers(has, needs)
	return uncovered
}

func TestBothCredentialsCoverTheCSIControllerAndChangeNothingClusterWide(t *testing.T) {
	g := NewWithT(t)
	for _, p := range []credentials.Permissions{credentials.ForManager(), credentials.ForBridge()} {
		g.Expect(lacks(p.Namespaced, controller.InfraRules())).To(BeEmpty())
		g.Expect(lacks(p.ClusterWide, controller.InfraClusterRules())).To(BeEmpty())
		g.Expect(p.ClusterWide).To(HaveEach(HaveField("Verbs", HaveEach(BeElementOf("get", "list", "watch")))))
	}
	g.Expect(lacks(credentials.ForManager().Namespaced, accounts.Rules())).To(BeEmpty())
}

func TestTheBridgesCredentialReadsNoSecretAndMakesNoVM(t *testing.T) {
	forbidden := []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}},
		{APIGroups: []string{"kubevirt.io"}, Resources: []string{"virtualmachines"}, Verbs: []string{"create", "patch", "delete"}},
	}
	NewWithT(t).Expect(lacks(credentials.ForBridge().Namespaced, forbidden)).To(HaveLen(4))
}
