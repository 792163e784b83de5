package evacuation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func counted(g *WithT) map[string]float64 {
	families, err := metrics.Registry.Gather()
	g.Expect(err).NotTo(HaveOccurred())
	counts := map[string]float64{}
	for _, family := range families {
		if family.GetName() == "berth_evacuations_total" {
			for _, series := range family.GetMetric() {
				counts[series.GetLabel()[0].GetValue()] = series.GetCounter().GetValue()
			}
		}
	}
	return counts
}

// It is the one test that is not parallel, and so has the counter to itself.
func TestEachOutcomeCountsOnce(t *testing.T) {
	f := setupIn(&controllertest.Fixture{WithT: NewWithT(t), Env: &env, T: t, Namespace: env.Management.Namespace(t)}, defaults)
	want := counted(f.WithT)
	f.Expect(want).To(HaveLen(5))

	m := f.add("m", containerDisk)
	m.evict()
	m.fail(m.awaitMigration(), "first")
	m.fail(m.awaitMigration(), "second")
	m.await(infrav1.ReasonRemediationBlocked, "second")
	m.moveTo("host-b")
	m.await(infrav1.ReasonMigrated)

	want["blocked"]++
	want["migrated"]++
	f.Expect(counted(f.WithT)).To(Equal(want))
}
