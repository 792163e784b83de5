package drain_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/rules/drain"
)

func rulesOf(t *testing.T, text string) (drain.Rules, error) {
	var all []clusterv1.MachineDrainRule
	NewWithT(t).Expect(yaml.UnmarshalStrict([]byte(text), &all)).To(Succeed())
	return drain.RulesFor(all, &metav1.ObjectMeta{Labels: map[string]string{"pool": "big"}}, &metav1.ObjectMeta{Labels: map[string]string{"tier": "gold"}})
}

func TestTheNextPodsFollowLabelsAndRules(t *testing.T) {
	var pods []corev1.Pod
	NewWithT(t).Expect(yaml.UnmarshalStrict([]byte(`
- metadata: {name: db, namespace: data, labels: {app: db}}
- metadata: {name: web, namespace: shop, labels: {app: web}}
- metadata: {name: job, namespace: shop, labels: {cluster.x-k8s.io/drain: wait-completed}}
- metadata: {name: leaving, namespace: shop, deletionTimestamp: "2026-01-01T00:00:00Z"}
- metadata: {name: skipped, namespace: shop, labels: {cluster.x-k8s.io/drain: Skip}}
- metadata: {name: static, namespace: shop, annotations: {kubernetes.io/config.mirror: hash}}
- metadata: {name: daemon, namespace: shop, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: cni, uid: "1", controller: true}]}
- {metadata: {name: done, namespace: shop}, status: {phase: Succeeded}}`), &pods)).To(Succeed())
	namespaces := []corev1.Namespace{{ObjectMeta: metav1.ObjectMeta{Name: "data", Labels: map[string]string{"role": "storage"}}}}
	const db = `pods: [{selector: {matchLabels: {app: db}}}]`
	type evicts = map[string]bool
	for name, row := range map[string]struct {
		rules       string
		kubeletGone bool
		batch       evicts
		later       int
	}{
		"no rule":                 {batch: evicts{"db": true, "web": true, "job": false, "leaving": false}},
		"a kubelet is gone":       {kubeletGone: true, batch: evicts{"db": true, "web": true, "job": false}},
		"skip":                    {rules: `[{spec: {drain: {behavior: Skip}, ` + db + `}}]`, batch: evicts{"web": true, "job": false, "leaving": false}},
		"a label outranks a rule": {rules: `[{spec: {drain: {behavior: Skip}}}]`, batch: evicts{"job": false}},
		"wait":                    {rules: `[{spec: {drain: {behavior: WaitCompleted}, ` + db + `}}]`, batch: evicts{"db": false, "web": true, "job": false, "leaving": false}},
		"first":                   {rules: `[{spec: {drain: {behavior: Drain, order: -1}, ` + db + `}}]`, batch: evicts{"db": true}, later: 3},
		"last, by its namespace": {
			rules: `[{spec: {drain: {behavior: Drain, order: 9}, pods: [{namespaceSelector: {matchLabels: {role: storage}}}]}}]`,
			batch: evicts{"web": true, "job": false, "leaving": false}, later: 1,
		},
		"the first name wins": {
			rules: `[{metadata: {name: b}, spec: {drain: {behavior: Skip}, ` + db + `}}, {metadata: {name: a}, spec: {drain: {behavior: Drain, order: -1}, ` + db + `}}]`,
			batch: evicts{"db": true}, later: 3,
		},
		"this machine": {
			rules: `[{spec: {drain: {behavior: Skip}, machines: [{selector: {matchLabels: {pool: big}}, clusterSelector: {matchLabels: {tier: gold}}}]}}]`,
			batch: evicts{"job": false},
		},
		"another cluster": {
			rules: `[{spec: {drain: {behavior: Skip}, machines: [{selector: {matchLabels: {pool: big}}, clusterSelector: {matchLabels: {tier: tin}}}]}}]`,
			batch: evicts{"db": true, "web": true, "job": false, "leaving": false},
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			rules, err := rulesOf(t, row.rules)
			g.Expect(err).NotTo(HaveOccurred())
			batch, later := rules.Next(pods, namespaces, row.kubeletGone)
			got := evicts{}
			for _, pod := range batch {
				got[pod.Name] = pod.Evict
			}
			g.Expect(got).To(Equal(row.batch))
			g.Expect(later).To(Equal(row.later))
		})
	}
}

func TestARuleThatCannotBeReadIsNamed(t *testing.T) {
	NewWithT(t).Expect(rulesOf(t, `[{metadata: {name: odd}, spec: {drain: {behavior: Skip}, pods: [{selector: {matchExpressions: [{key: a, operator: Near}]}}]}}]`)).
		Error().To(MatchError(ContainSubstring("MachineDrainRule odd")))
}
