package retention_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

// Not parallel, as the clock and the counter are the whole process's.
func TestOrphansAreCountedWhileTheClusterLivesAndOnceAtItsEnd(t *testing.T) {
	f := setupIn(env.SerialFixture(t))
	orphans := func() (int32, error) {
		bridge, err := controllertest.Read(f.Fixture, f.Management, &infrav1.StorageBridge{ObjectMeta: f.Meta(f.bridge.Name)})()
		return bridge.Status.Orphans, err
	}
	f.volume("bound", del)
	lost, retained, plugged := f.volume("lost", del), f.volume("retained", retain), f.volume("plugged", del)
	holder := f.vm("holder", f.home, plugged)
	f.snapshot("new", lost, "")
	for _, v := range []volume{retained, plugged, lost} {
		f.remove(f.Tenant, v.pv)
		f.Eventually(f.tenancy(v.DataVolume)).Should(HaveField("Use", record.UseNone))
	}
	f.Eventually(orphans).Should(BeEquivalentTo(1))
	f.Consistently(orphans).Should(BeEquivalentTo(1))

	f.Delete(f.Infra, holder)
	f.Eventually(orphans).Should(BeEquivalentTo(2), "no VM has it any more")
	f.Skip(time.Hour, f.bridge)
	f.Eventually(orphans).Should(BeEquivalentTo(3), "the tenant never got the snapshot")
	f.Delete(f.Infra, plugged.DataVolume)
	f.Eventually(orphans).Should(BeEquivalentTo(2))

	left := func() float64 { return f.Metric("berth_deleted_cluster_orphans_total") }
	before := left()
	f.deleteCluster()
	f.Eventually(left).Should(Equal(before + 2))
	f.Consistently(left).Should(Equal(before + 2))
}
