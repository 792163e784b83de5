package claimmeta_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/internal/record/claimmeta"
)

const subscription = "apps.open-cluster-management.io/hosting-subscription"

var (
	labels = map[string]string{
		"tier": "db", "app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "shop", "kustomize.toolkit.fluxcd.io/name": "apps",
	}
	annotations = map[string]string{
		subscription: "apps/shop", "argocd.argoproj.io/tracking-id": "shop:/PersistentVolumeClaim:shop/data", "meta.helm.sh/release-name": "shop",
		"helm.sh/resource-policy": "keep", "example.com/note": "n", "pv.kubernetes.io.example.com/lookalike": "l",
	}
)

func claim() *metav1.ObjectMeta {
	c := &metav1.ObjectMeta{Labels: maps.Clone(labels), Annotations: maps.Clone(annotations)}
	for _, key := range []string{
		"apps.open-cluster-management.io/do-not-delete", "pv.kubernetes.io/bind-completed", "volume.kubernetes.io/selected-node",
		"volume.beta.kubernetes.io/storage-provisioner", "kubectl.kubernetes.io/last-applied-configuration",
	} {
		c.Annotations[key] = "true"
	}
	return c
}

func TestEverythingButLocalKeysIsCarriedIntoNewMaps(t *testing.T) {
	g := NewWithT(t)
	captured := claimmeta.Capture(claim())
	restored := claimmeta.Rules{}.Restore(captured, false)
	g.Expect(restored).To(Equal(claimmeta.Restored{Labels: labels, Annotations: annotations}))
	clear(restored.Labels)
	clear(restored.Annotations)
	g.Expect(captured).To(Equal(claimmeta.Metadata{Labels: labels, Annotations: annotations}))
}

func TestTheMinimalPolicyCarriesLabelsAndOCMAnnotations(t *testing.T) {
	NewWithT(t).Expect(claimmeta.Rules{Minimal: true}.Restore(claimmeta.Capture(claim()), false)).
		To(Equal(claimmeta.Restored{Labels: labels, Annotations: map[string]string{subscription: "apps/shop"}}))
}

func TestTheOperatorExtendsTheListsButCannotCarryDoNotDelete(t *testing.T) {
	g := NewWithT(t)
	rules := claimmeta.Rules{Minimal: true, Keep: claimmeta.Keys{"example.com/*", "apps.open-cluster-management.io/do-not-delete"}, Drop: claimmeta.Keys{"tier"}}
	g.Expect(rules.Validate()).To(Succeed())
	restored := rules.Restore(claimmeta.Metadata{Labels: labels, Annotations: claim().Annotations}, false)
	g.Expect(restored.Annotations).To(Equal(map[string]string{subscription: "apps/shop", "example.com/note": "n"}))
	g.Expect(restored.Labels).To(And(HaveLen(len(labels)-1), Not(HaveKey("tier"))))
	g.Expect(claimmeta.Rules{Drop: claimmeta.Keys{"example.*"}}.Validate()).To(MatchError(ContainSubstring(`"example.*"`)))
}

func TestARenamedClaimLosesItsOwnerAndKeepsItsProtection(t *testing.T) {
	g := NewWithT(t)
	restored := claimmeta.Rules{Ownership: claimmeta.Keys{"example.com/note"}}.Restore(claimmeta.Capture(claim()), true)
	g.Expect(restored.Labels).To(Equal(map[string]string{"tier": "db"}))
	g.Expect(restored.Annotations).To(Equal(map[string]string{"helm.sh/resource-policy": "keep", "pv.kubernetes.io.example.com/lookalike": "l"}))
	g.Expect(restored.Disowned).To(And(HaveLen(7), ContainElements(subscription, "app.kubernetes.io/managed-by", "example.com/note")))
}

func TestAnOversizedClaimKeepsItsMarksAndLabels(t *testing.T) {
	g := NewWithT(t)
	c := claim()
	for i := range 2000 {
		c.Annotations[fmt.Sprint("a", i)] = strings.Repeat("<", i%20)
	}
	captured := claimmeta.Capture(c)
	text, err := json.Marshal(captured)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(len(text)).To(BeNumerically("<=", claimmeta.MaxSize))
	g.Expect(captured.Labels).To(Equal(labels))
	g.Expect(captured.Annotations).To(And(HaveKey(subscription), HaveKey("argocd.argoproj.io/tracking-id"), HaveKey("helm.sh/resource-policy")))
	g.Expect(captured.Omitted + len(captured.Annotations)).To(Equal(2000 + len(annotations)))
	g.Expect(claimmeta.Capture(c)).To(Equal(captured), "a capture that varied would be written again and again")
}
