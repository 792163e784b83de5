package tenants

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAnObjectCountsOnceHoweverItIsReplaced(t *testing.T) {
	g := NewWithT(t)
	account := new(budget).open(t.Context(), func() { t.Error("the listing was ended") })
	events := new(watch).handler(&listing{}, account)
	cache := func(uid types.UID) client.Object {
		return account.charge(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "db-0", UID: uid}})
	}
	last := cache("a")
	one := account.total
	for _, uid := range []types.UID{"a", "b"} {
		next := cache(uid)
		events.OnUpdate(last, next)
		g.Expect(account.total).To(Equal(one))
		last = next
	}
	events.OnDelete(last)
	g.Expect(account.total).To(BeZero())
}
