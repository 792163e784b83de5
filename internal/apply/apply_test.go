package apply_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capi-berth/berth/internal/apply"
	"github.com/capi-berth/berth/internal/testenv"
)

func TestAnObjectIsAppliedOnlyWhenItMayDiffer(t *testing.T) {
	g, ctx := NewWithT(t), t.Context()
	server, err := testenv.Start()
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(server.Stop()).To(Succeed()) })
	applies := 0
	counted := interceptor.NewClient(server.Client, interceptor.Funcs{
		Apply: func(ctx context.Context, c client.WithWatch, obj runtime.ApplyConfiguration, options ...client.ApplyOption) error {
			applies++
			return c.Apply(ctx, obj, options...)
		},
	})
	var keeper apply.Keeper
	name := metav1.ObjectMeta{Namespace: server.Namespace(t), Name: "policy"}
	keep := func(text string, cached *corev1.ConfigMap, wantApplies int, when string) *corev1.ConfigMap {
		applies = 0
		kept, err := keeper.Keep(ctx, counted, &corev1.ConfigMap{ObjectMeta: name, Data: map[string]string{"text": text}}, cached)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(applies).To(Equal(wantApplies), when)
		stored := &corev1.ConfigMap{ObjectMeta: name}
		g.Expect(server.Client.Get(ctx, client.ObjectKeyFromObject(stored), stored)).To(Succeed())
		g.Expect(stored).To(And(HaveField("Data", HaveKeyWithValue("text", text)), HaveField("UID", kept.GetUID())), when)
		return stored
	}

	first := keep("a", &corev1.ConfigMap{}, 1, "when it is missing")
	keep("a", first, 0, "when it is as it was left")
	second := keep("b", first, 1, "when something else is wanted")
	keep("b", first, 0, "when the cache is behind the last apply")

	second.Data["text"] = "edited"
	g.Expect(server.Client.Update(ctx, second)).To(Succeed())
	third := keep("b", second, 1, "when somebody has changed it")
	for range 2 {
		g.Expect(server.Client.Delete(ctx, third)).To(Succeed())
		keep("b", &corev1.ConfigMap{}, 1, "each time that somebody has deleted it")
	}
}
