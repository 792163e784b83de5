package machine_test

import (
	"testing"

	. "github.com/onsi/gomega"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capi-berth/berth/internal/rules/topology"
)

// Not parallel, as the counters are the whole process's.
func TestAMachineIsCountedOnceForEachOutcome(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	counts := func() []float64 {
		return []float64{
			f.Metric("berth_topology_decisions_total", topology.ReasonClassNotFound),
			f.Metric("berth_topology_decisions_total", "RegionOnly"),
			f.Metric("berth_machine_provisioning_seconds"),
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
