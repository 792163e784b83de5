package takeover_test

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/takeover"
)

func deployment(g Gomega, container string) *appsv1.Deployment {
	d := &appsv1.Deployment{}
	g.Expect(yaml.UnmarshalStrict([]byte(`{metadata: {namespace: team}, spec: {template: {spec: {containers: [{name: sidecar}, `+container+`]}}}}`), d)).To(Succeed())
	return d
}

func configMaps(data map[string]string) takeover.ConfigMaps {
	return func(name string) (*corev1.ConfigMap, error) {
		if name != "config" {
			return nil, nil
		}
		return &corev1.ConfigMap{Data: data}, nil
	}
}

func TestAClassEnforcementBecomesTheSameLimit(t *testing.T) {
	const container = `{args: [--infra-cluster-labels=a=b], env: [{name: INFRA_STORAGE_CLASS_ENFORCEMENT, valueFrom: {configMapKeyRef: {name: config, key: limit}}}]}`
	for _, row := range []struct {
		enforcement, defaultClass string
		include, exclude          []infrav1.ClassPattern
	}{
		{enforcement: ""},
		{enforcement: "{allowAll: true, allowList: [fast]}"},
		{enforcement: "allowList: [slow, fast]", defaultClass: "plain", include: []infrav1.ClassPattern{"fast", "slow"}},
		{enforcement: "{allowDefault: true, allowList: [fast]}", defaultClass: "plain", include: []infrav1.ClassPattern{"fast", "plain"}},
		{enforcement: "{allowDefault: yes, allowList: [fast]}", defaultClass: "fast", include: []infrav1.ClassPattern{"fast"}},
		{enforcement: "allowDefault: true", exclude: []infrav1.ClassPattern{"*"}},
		{enforcement: "allowall: true", exclude: []infrav1.ClassPattern{"*"}},
		{enforcement: `allowList: ["*"]`, exclude: []infrav1.ClassPattern{"*"}},
	} {
		g := NewWithT(t)
		old, err := takeover.ReadController(deployment(g, container), configMaps(map[string]string{"limit": row.enforcement}))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(old.BridgeSpec("shop", row.defaultClass)).To(And(HaveField("Include", Equal(row.include)), HaveField("Exclude", Equal(row.exclude))), row.enforcement)
	}
}

func TestAControllersFlagsAreReadAsKubeletWouldGiveThem(t *testing.T) {
	g := NewWithT(t)
	old, err := takeover.ReadController(deployment(g, `{
  command: [driver, -volume-prefix, old], args: ["--infra-cluster-namespace=$(NS)-vms", "--infra-cluster-labels=$(LABELS),c=d"],
  env: [
    {name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}},
    {name: LABELS, valueFrom: {configMapKeyRef: {name: config, key: labels}}},
    {name: UNUSED, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}},
    {name: INFRA_STORAGE_CLASS_ENFORCEMENT, valueFrom: {configMapKeyRef: {name: absent, key: limit, optional: true}}}]}`), configMaps(map[string]string{"labels": "a=b"}))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(json.Marshal(old.BridgeSpec("shop", ""))).To(MatchJSON(
		`{"clusterName": "shop", "infraNamespace": "team-vms", "takeover": {"labels": {"a": "b", "c": "d"}, "volumePrefix": "old"}}`))
}

func TestASettingThatCannotBeReadIsNotGuessed(t *testing.T) {
	const flag, limit = `args: [--infra-cluster-labels=a=b], `, `name: INFRA_STORAGE_CLASS_ENFORCEMENT, `
	for container, cause := range map[string]string{
		`{args: ["--infra-cluster-labels=$(UNSET)"]}`:                                            "--infra-cluster-labels",
		`{` + flag + `envFrom: [{secretRef: {name: s}}]}`:                                        "envFrom",
		`{` + flag + `env: [{` + limit + `value: "allowList: 3"}]}`:                              "INFRA_STORAGE_CLASS_ENFORCEMENT",
		`{` + flag + `env: [{` + limit + `valueFrom: {secretKeyRef: {name: s, key: k}}}]}`:       "neither a ConfigMap",
		`{` + flag + `env: [{` + limit + `valueFrom: {configMapKeyRef: {name: gone, key: k}}}]}`: "no ConfigMap gone",
	} {
		g := NewWithT(t)
		g.Expect(takeover.ReadController(deployment(g, container), configMaps(nil))).Error().To(MatchError(ContainSubstring(cause)), container)
	}
}

func TestOnlyTheOldProgramsAreRecognised(t *testing.T) {
	g := NewWithT(t)
	controller := deployment(g, `{args: [--infra-cluster-labels=a=b]}`)
	g.Expect(takeover.IsController(controller)).To(BeTrue())
	g.Expect(takeover.IsCloudProvider(controller)).To(BeFalse())
	controller.Labels = map[string]string{infrav1.BridgeLabel: "shop"}
	g.Expect(takeover.IsController(controller)).To(BeFalse(), "Berth's own has the flag too")
	g.Expect(takeover.IsCloudProvider(deployment(g, `{args: [--cloud-provider=kubevirt]}`))).To(BeTrue())
	g.Expect(takeover.IsCloudProvider(deployment(g, `{args: [--cloud-provider=external]}`))).To(BeFalse())
}
