package controllertest

import (
	"fmt"
	"sync/atomic"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// aheadClock keeps running, as API servers stamp objects with the real time.
type aheadClock struct{ by atomic.Int64 }

func (c *aheadClock) Now() time.Time                  { return time.Now().Add(time.Duration(c.by.Load())) }
func (c *aheadClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// Skip puts the manager's clock forward until the test ends, and wakes the objects, whose timers keep real time. All tests
// share the clock, so it needs a SerialFixture.
func (f *Fixture) Skip(d time.Duration, wake ...client.Object) {
	f.T.Helper()
	f.Expect(f.parallel).To(BeFalse(), "Skip needs a SerialFixture")
	f.clock.by.Add(int64(d))
	f.T.Cleanup(func() { f.clock.by.Add(-int64(d)) })
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"example.com/now": %q}}}`, f.clock.Now())
	for _, obj := range wake {
		f.Expect(client.IgnoreNotFound(f.Management.Client.Patch(f.T.Context(), obj, client.RawPatch(types.MergePatchType, patch)))).To(Succeed())
	}
}
