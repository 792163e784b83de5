package csi_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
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

func TestACloneThatNoDriverCanMakeIsCopied(t *testing.T) {
	f := parallel(t)
	withoutCSI := f.ownClass(storage.NFSSubdir, storagev1.VolumeBindingImmediate)
	volume := f.create(storage.Replicated, sized(8<<20))
	f.write(volume, "first")
	for _, class := range []string{storage.SingleWriter, withoutCSI, withoutCSI, storage.Replicated} {
		volume = f.create(class, sized(8<<20), cloneOf(volume.VolumeId))
		f.Expect(f.read(volume)).To(Equal("first"), class)
	}
	f.Expect(f.infraClaim(volume).Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany), "a copy has the modes of its own class")
}

func TestASourceIsNeverAttachedWhileItIsCopied(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	source := f.create(storage.Replicated, sized(8<<20))
	f.write(source, "first")
	f.Expect(f.publish(source, "worker")).To(Succeed())
	elsewhere := []change{sized(8 << 20), forWorkersIn(hosts.ZoneA), cloneOf(source.VolumeId)}
	f.Expect(f.tryCreate(claim(storage.ZoneA, elsewhere...))).To(failWith(codes.FailedPrecondition, "stop the source's pod"))

	f.Expect(f.unpublish(source, "worker")).To(Succeed())
	late := f.create(storage.ZoneA, elsewhere...)
	f.Expect(f.publish(source, "worker")).To(failWith(codes.FailedPrecondition, late.VolumeId))
	f.Expect(f.publish(late, "worker")).To(Succeed())
	f.Expect(f.read(late)).To(Equal("first"))
	f.Eventually(f.publish).WithArguments(source, "worker").Should(Succeed())
}

func TestTheSourceOfACloneThatCDICallsSucceededIsKeptUntilTheCloneIsMade(t *testing.T) {
	f := parallel(t)
	class := f.ownClass(storage.LINSTOR, storagev1.VolumeBindingImmediate)
	source := f.create(class)
	t.Cleanup(simulator.FailProvisioning(class, "the pool is full"))
	request := claim(class, cloneOf(source.VolumeId))
	f.Eventually(f.tryCreate).WithArguments(request).Should(failWith(codes.Unavailable, "the pool is full"))
	f.Eventually(f.dataVolumes).Should(HaveEach(HaveField("Status.Phase", cdiv1.Succeeded)))
	f.Expect(f.delete(source)).To(failWith(codes.FailedPrecondition, request.Name))
}

func TestASnapshotThatTheBackendStillWorksOnIsKeptUntilItIsOld(t *testing.T) {
	f := parallel(t)
	var aged atomic.Bool
	f.restartBehind(&wire{intercept: func(w http.ResponseWriter, r *http.Request, forward http.Handler) {
		if !aged.Load() || r.Method != http.MethodGet || !strings.Contains(r.URL.Path, "/volumesnapshots/") {
			forward.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		forward.ServeHTTP(answer, r)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(answer.Code)
		_, _ = w.Write(bytes.Replace(answer.Body.Bytes(), []byte(`"creationTimestamp":"20`), []byte(`"creationTimestamp":"19`), 1))
	}})
	volume := f.create(storage.Replicated, sized(8<<20))
	take := func(name string) error {
		return errorOf(f.CreateSnapshot(f.ctx, &csi.CreateSnapshotRequest{Name: name, SourceVolumeId: volume.VolumeId}))
	}
	mend := simulator.FailSnapshots(f.key(volume.VolumeId), "the backend is slow")
	f.Expect(take("slow")).To(failWith(codes.Unavailable, "the backend is slow"))
	begun, err := f.infraSnapshots()
	f.Expect(begun, err).To(HaveLen(1))

	f.Expect(take("hopeless")).To(failWith(codes.Unavailable, "the backend is slow"))
	aged.Store(true)
	f.Expect(take("hopeless")).To(failWith(codes.FailedPrecondition, "the backend is slow"))
	aged.Store(false)

	mend()
	f.Eventually(take).WithArguments("slow").Should(Succeed())
	f.Eventually(f.infraSnapshots).Should(ConsistOf(HaveField("UID", begun[0].UID)))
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
