package csi_test

import (
	"io"
	"strconv"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// diskSize is for Eventually: it returns a function that tells the size that a guest would see.
func (f *tenant) diskSize(volume *csi.Volume) func() (int64, error) {
	file := f.file(volume)
	return func() (int64, error) { return file.Seek(0, io.SeekEnd) }
}

// holdAtLeast also bounds what the margins may cost.
func holdAtLeast(bytes int64) OmegaMatcher {
	return And(BeNumerically(">=", bytes), BeNumerically("<", bytes+bytes/2))
}

func TestAFileBackedDiskIsNeverSmallerThanItsVolume(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create(storage.SingleWriter, sized(10*gibibyte))
	f.Expect(f.diskSize(volume)()).To(holdAtLeast(10 * gibibyte))
	f.Expect(volume.VolumeContext).To(HaveKeyWithValue(driver.SizeKey, strconv.Itoa(10*gibibyte)))
	snapshot, ofBlock := f.snapshot(volume), f.snapshot(f.create(storage.Replicated, sized(10*gibibyte)))

	for _, source := range []change{cloneOf(volume.VolumeId), restoreOf(snapshot), restoreOf(ofBlock)} {
		larger := f.create(storage.SingleWriter, sized(15*gibibyte), source)
		f.Expect(larger.VolumeContext).To(HaveKeyWithValue(driver.SizeKey, strconv.Itoa(15*gibibyte)))
		f.Expect(f.publish(larger, "worker")).To(Succeed())
		f.Eventually(f.diskSize(larger)).Should(holdAtLeast(15 * gibibyte))
	}

	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.expand(volume, 20*gibibyte)).To(BeEquivalentTo(20 * gibibyte))
	f.Eventually(f.diskSize(volume)).Should(holdAtLeast(20 * gibibyte))
}

func TestACopyOfTheSameSizeHasRoomForItsSourcesWholeDisk(t *testing.T) {
	f := parallel(t)
	source := f.create(storage.SharedFilesystem, sized(100<<20))
	whole, err := f.diskSize(source)()
	f.Expect(err).NotTo(HaveOccurred())
	asFile := f.create(storage.SingleWriter, sized(100<<20), cloneOf(source.VolumeId))
	asBlock := f.create(storage.Replicated, sized(100<<20), restoreOf(f.snapshot(asFile)))
	f.Expect(storage.Room(f.infraClaim(asFile))).To(BeNumerically(">=", whole))
	f.Expect(f.capacity(asBlock)).To(BeNumerically(">=", whole))
}

func TestOnlyAFileBackedDiskGetsAMarginAlsoWhereProfilesCannotBeRead(t *testing.T) {
	f := parallel(t, withoutClusterReads)
	f.configure(controller.Config{Classes: []infrav1.PropagatedClass{
		{InfraClass: storage.SharedFilesystem, Reach: infrav1.ReachAnywhere}, {InfraClass: storage.Replicated, Reach: infrav1.ReachAnywhere},
	}})
	f.Expect(f.diskSize(f.create(storage.SharedFilesystem))()).To(holdAtLeast(gibibyte))
	f.Expect(f.capacity(f.create(storage.Replicated))).To(BeEquivalentTo(gibibyte))
}

func TestAnExpansionThatIsRefusedAtTheFirstAttachmentKeepsNoPodOutAndIsTakenUpAgain(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	volume := f.create(storage.ZoneA, forWorkersIn(hosts.ZoneA))
	f.Expect(f.expand(volume, 10*gibibyte)).To(BeEquivalentTo(10 * gibibyte))
	f.limitStorage("5Gi")
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.capacity(volume)).To(BeEquivalentTo(gibibyte))

	f.Expect(cluster.Client.Delete(f.ctx, &corev1.ResourceQuota{ObjectMeta: f.meta("storage")})).To(Succeed())
	f.Eventually(func() (int64, error) { return f.capacity(volume), f.publish(volume, "worker") }).Should(BeEquivalentTo(10 * gibibyte))
}

func TestTheSourceOfAnUnfilledCopyDoesNotOutgrowIt(t *testing.T) {
	f := parallel(t)
	source := f.create(storage.Replicated)
	unfilled := f.create(storage.ZoneA, forWorkersIn(hosts.ZoneA), cloneOf(source.VolumeId))
	f.Expect(errorOf(f.expand(source, 2*gibibyte))).To(failWith(codes.FailedPrecondition, unfilled.VolumeId))
}
