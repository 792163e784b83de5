package csi_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func (f *tenant) capacity(volume *csi.Volume) int64 {
	return f.infraClaim(volume).Status.Capacity.Storage().Value()
}

func TestAVolumeGrowsOfflineAndOnlineAndNeverShrinks(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create(storage.Replicated)
	f.Expect(f.expand(volume, 2*gibibyte)).To(BeEquivalentTo(2 * gibibyte))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.expand(volume, 3*gibibyte)).To(BeEquivalentTo(3 * gibibyte))
	f.Expect(f.expand(volume, 2*gibibyte)).To(BeEquivalentTo(3 * gibibyte))
	f.Eventually(f.capacity).WithArguments(volume).Should(BeEquivalentTo(3 * gibibyte))
}

func TestASmallIncreaseOfAFileBackedDiskAllowsForFilesystemOverhead(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	const size = 101 << 20
	volume := f.create(storage.SharedFilesystem, sized(100<<20))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.capacity(volume)).To(BeNumerically(">", size), "the overhead alone exceeds the increase")

	f.Expect(f.expand(volume, size)).To(BeEquivalentTo(size))
	f.Eventually(f.diskSize(volume)).Should(BeNumerically(">=", size))
	f.Expect(f.create(storage.SharedFilesystem, sized(size), cloneOf(volume.VolumeId)).CapacityBytes).To(BeEquivalentTo(size))
}

func TestAVolumeThatIsNotBoundYetGrowsAtItsFirstAttachment(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	volume := f.create(storage.ZoneA, forWorkersIn(hosts.ZoneA))
	f.Expect(f.expand(volume, 2*gibibyte)).To(BeEquivalentTo(2 * gibibyte))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Eventually(f.capacity).WithArguments(volume).Should(BeEquivalentTo(2 * gibibyte))
}

func TestAnExpansionThatTheInfraClusterRefusesNamesTheCauseAndChangesNothing(t *testing.T) {
	f := parallel(t)
	fixed := f.create(f.ownClass(storage.LINSTOR, storagev1.VolumeBindingImmediate))
	f.Expect(errorOf(f.expand(fixed, 2*gibibyte))).To(failWith(codes.InvalidArgument, "does not allow expansion"))

	volume := f.create(storage.Replicated)
	f.limitStorage("3Gi")
	f.Expect(errorOf(f.expand(volume, 5*gibibyte))).To(failWith(codes.ResourceExhausted, "exceeded quota"))
	f.Expect(f.expand(volume, gibibyte)).To(BeEquivalentTo(gibibyte))
}
