package disruption_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/prometheus/client_golang/prometheus/testutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

func (f *fixture) counted() map[string]float64 {
	counts := map[string]float64{}
	for _, outcome := range []string{"migrated", "restarted", "remediated", "interrupted", "blocked"} {
		counts[outcome] = f.Metric("berth_evacuations_total", outcome)
	}
	return counts
}

// It is the one test that is not parallel, and so has the counter to itself.
func TestEachOutcomeCountsOnce(t *testing.T) {
	f := setupIn(env.SerialFixture(t), defaults)
	want := f.counted()
	f.Expect(testutil.GatherAndCount(metrics.Registry, "berth_evacuations_total")).To(Equal(len(want)), "every series starts at zero")

	m := f.add("m", containerDisk)
	m.evict()
	m.failEveryAttempt("third")
	m.await(infrav1.ReasonRemediationBlocked, "third")
	m.moveTo("host-b")
	m.await(infrav1.ReasonMigrated)

	want["blocked"]++
	want["migrated"]++
	f.Expect(f.counted()).To(Equal(want))
}
