package quantity_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	"github.com/capi-berth/berth/internal/quantity"
)

func pod(memory string) []byte {
	return fmt.Appendf(nil, `{"metadata": {"labels": {"commit": "1e-999999999"}}, "spec": {"Containers": [{"resources": {"limits": {"cpu": 2, "memory": %s}}}]}}`, memory)
}

func TestAQuantityOutOfBoundsIsNamedOrDecodedAsNegative(t *testing.T) {
	g := NewWithT(t)
	for _, memory := range []string{`"1e-999999999"`, `"1E+999999999"`, `1e-999999999`, `"1e1.5"`, `"much"`, `"1.2.3"`, `{}`, `"` + strings.Repeat("9", 1<<20) + `"`} {
		var into corev1.Pod
		g.Expect(quantity.Check(pod(memory), &into)).To(MatchError(HavePrefix("spec.Containers[0].resources.limits.memory must be")))

		g.Expect(quantity.UnmarshalLeniently(pod(memory), &into)).To(Succeed())
		limits := into.Spec.Containers[0].Resources.Limits
		g.Expect([]int64{limits.Cpu().Value(), limits.Memory().Value()}).To(Equal([]int64{2, -1}))
		g.Expect(into.Labels).To(HaveKeyWithValue("commit", "1e-999999999"), "text stays text")
	}
}

func TestEveryUsualFormPasses(t *testing.T) {
	for _, memory := range []string{`"4Gi"`, `" 1.5G "`, `"100m"`, `"129e6"`, `"1E"`, `"+.5Ei"`, `128974848`, `0.5`, `null`} {
		NewWithT(t).Expect(quantity.Check(pod(memory), &corev1.Pod{})).To(Succeed(), memory)
	}
}
