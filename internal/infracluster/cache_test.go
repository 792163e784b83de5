package infracluster

import (
	"errors"
	"net/http"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

func TestAWatchThatIsRenewedWithinTheGracePeriodWakesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, woken := NewWithT(t), 0
		c := newKindCache(kinds[reflect.TypeFor[*corev1.Service]()], "the cluster", http.DefaultTransport, time.Minute)
		c.synced = true
		c.settle()
		c.subscribers.addName(&subscriber{wake: func() { woken++ }}, "vm")
		after := func(wait time.Duration) error {
			time.Sleep(wait)
			synctest.Wait()
			return c.usable(t.Context())
		}
		refused := c.explain(errors.New("connection refused"))

		c.setFailure(refused)
		g.Expect(after(59 * time.Second)).To(Succeed())
		c.setFailure(nil)
		g.Expect(after(time.Hour)).To(Succeed())
		g.Expect(woken).To(BeZero())

		c.setFailure(refused)
		g.Expect(after(59 * time.Second)).To(Succeed())
		c.setFailure(refused)
		g.Expect(after(time.Second)).To(MatchError(refused), "the period runs from the first failure")
		c.setFailure(nil)
		g.Expect(woken).To(Equal(2))

		c.setFailure(c.explain(apierrors.NewUnauthorized("revoked")))
		g.Expect(after(0)).To(MatchError(ContainSubstring("does not accept")), "a refusal is no passing fault")
	})
}
