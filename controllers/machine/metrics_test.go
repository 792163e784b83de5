package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-berth/berth/internal/topology"
)

// counted returns a counter's value, or a histogram's number of samples.
func counted(g Gomega, name, outcome string) (total float64) {
	families, err := metrics.Registry.Gather()
	g.Expect(err).NotTo(HaveOccurred())
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (outcome == "" || m.GetLabel()[0].GetValue() == outcome) {
				total += m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return total
}

// Not parallel, as the counters are the whole process's.
func TestAMachineIsCountedOnceForEachOutcome(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	counts := func() []float64 {
		return []float64{
			counted(f, "berth_topology_decisions_total", topology.ReasonClassNotFound),
			counted(f, "berth_topology_decisions_total", "RegionOnly"),
			counted(f, "berth_machine_provisioning_seconds", ""),
		}
	}
	before := counts()
	f.disks(f.Unique("late"))
	f.create()
	f.await(clusterv1.ReadyCondition, topology.ReasonClassNotFound)
	f.settle()
	f.Class(f.infra, "late", "a", "b")
	f.boot()
	f.settle()
	f.Expect(counts()).To(Equal([]float64{before[0] + 1, before[1] + 1, before[2] + 1}))
}
