package heap_test

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/heap"
)

const mib = 1 << 20

func TestTheGoalIsTheFloorUntilTheHeapOutgrowsIt(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("GOGC", "")
	heap.Pace{Percent: 25, Floor: 40 * mib}.Keep()
	goal := func() uint64 {
		runtime.GC()
		sample := []metrics.Sample{{Name: "/gc/heap/goal:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64() / mib
	}
	for _, step := range []struct{ held, goal int }{{0, 36}, {16, 40}, {80, 101}, {16, 40}} {
		held := make([]byte, step.held*mib)
		g.Eventually(goal, time.Minute).Should(BeNumerically("~", step.goal, 4), "with %d MiB held", step.held)
		runtime.KeepAlive(held)
	}
}
