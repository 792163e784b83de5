package csi_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func ofSnapshotClass(name string) map[string]string {
	return map[string]string{controller.SnapshotClassParameter: name}
}

func (f *tenant) infraSnapshots() ([]snapshotv1.VolumeSnapshot, error) {
	var list snapshotv1.VolumeSnapshotList
	err := cluster.Client.List(f.ctx, &list, client.InNamespace(f.namespace))
	return list.Items, err
}

func TestASnapshotAndACloneOfAVolumeInUseHoldItsBytesOfTheTime(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create(storage.Replicated, sized(8<<20))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.write(volume, "first")
	snapshot := f.snapshot(volume)
	f.write(volume, "later")
	clone := f.create(storage.Replicated, sized(8<<20), cloneOf(volume.VolumeId))
	f.write(volume, "final")

	f.Expect(f.read(f.create(storage.Replicated, sized(16<<20), restoreOf(snapshot)))).To(Equal("first"))
	f.Expect(f.read(clone)).To(Equal("later"))
	f.Expect(f.deleteSnapshot(snapshot)).To(Succeed())
	f.Eventually(f.infraSnapshots).Should(BeEmpty())
}

func TestTheSourceOfALateBindingCopyIsKeptUntilTheCopyIsFilled(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	create := func(changes ...change) *csi.Volume {
		return f.create(storage.ZoneA, append(changes, sized(8<<20), forWorkersIn(hosts.ZoneA))...)
	}
	source := create()
	f.Expect(errorOf(f.trySnapshot(source, nil))).To(failWith(codes.FailedPrecondition, "first attached"))
	f.Expect(f.publish(source, "worker")).To(Succeed())
	f.write(source, "first")
	f.Expect(f.unpublish(source, "worker")).To(Succeed())
	snapshot := f.snapshot(source)

	copies := []*csi.Volume{create(cloneOf(source.VolumeId)), create(restoreOf(snapshot))}
	f.Expect(f.delete(source)).To(failWith(codes.FailedPrecondition, copies[0].VolumeId))
	f.Expect(f.deleteSnapshot(snapshot)).To(failWith(codes.FailedPrecondition, copies[1].VolumeId))
	for _, filled := range copies {
		f.Expect(f.publish(filled, "worker")).To(Succeed())
		f.Expect(f.read(filled)).To(Equal("first"))
	}
	f.Eventually(f.delete).WithArguments(source).Should(Succeed())
	f.Eventually(f.deleteSnapshot).WithArguments(snapshot).Should(Succeed())
}

func TestTheNamedSnapshotClassIsUsedAndAFailedSnapshotIsReportedAndRemoved(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated, sized(8<<20))
	f.Expect(errorOf(f.trySnapshot(volume, ofSnapshotClass("absent")))).To(failWith(codes.FailedPrecondition, "absent"))
	f.Eventually(f.infraSnapshots).Should(BeEmpty())
	f.Expect(f.trySnapshot(volume, ofSnapshotClass("linstor"))).To(HaveField("SizeBytes", volume.CapacityBytes))
	f.Expect(f.infraSnapshots()).To(ConsistOf(HaveField("Spec.VolumeSnapshotClassName", HaveValue(Equal("linstor")))))
}

func TestPagingReturnsEverySnapshotAndSurvivesAnyToken(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated, sized(8<<20))
	all := []string{f.snapshot(volume), f.snapshot(volume), f.snapshot(volume)}
	list := func(token string) (*csi.ListSnapshotsResponse, error) {
		return f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{MaxEntries: 2, StartingToken: token})
	}
	first, err := list("")
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(f.deleteSnapshot(first.Entries[0].Snapshot.SnapshotId)).To(Succeed())
	last, err := list(first.NextToken)
	f.Expect(err).NotTo(HaveOccurred())

	var listed []string
	for _, entry := range append(first.Entries, last.Entries...) {
		listed = append(listed, entry.Snapshot.SnapshotId)
	}
	f.Expect(listed).To(ConsistOf(all))
	f.Expect(last.NextToken).To(BeEmpty())
	f.Expect(list(first.NextToken + "z")).To(HaveField("Entries", BeEmpty()))
	f.Expect(errorOf(list("999"))).To(failWith(codes.Aborted, "not a token"))
}
