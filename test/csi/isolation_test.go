package csi_test

import (
	"maps"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// expectOutOfReach makes every call that takes a volume. Those that succeed must do nothing, which the caller checks.
func (f *tenant) expectOutOfReach(id, vm string) {
	f.t.Helper()
	volume, unknown := &csi.Volume{VolumeId: id}, failWith(codes.NotFound, "not found")
	f.Expect(f.publish(volume, vm)).To(unknown)
	f.Expect(errorOf(f.expand(volume, 2*gibibyte))).To(unknown)
	f.Expect(errorOf(f.trySnapshot(volume, nil))).To(unknown)
	f.Expect(f.tryCreate(claim("", cloneOf(id)))).To(unknown)
	f.Expect(f.unpublish(volume, vm)).To(Succeed())
	f.Expect(f.delete(volume)).To(Succeed())
	f.Eventually(f.published).ShouldNot(HaveKey(id))
}

func TestANeighboursVolumesSnapshotsAndVMsAreOutOfReach(t *testing.T) {
	f := parallel(t)
	neighbour := f.neighbour()
	f.boot("ours")
	neighbour.boot("theirs")
	neighbour.boot("theirs-by-capk", byCAPK)
	theirs := neighbour.create(storage.Replicated, sized(8<<20))
	f.Expect(neighbour.publish(theirs, "theirs")).To(Succeed())
	snapshot := neighbour.snapshot(theirs)

	f.expectOutOfReach(theirs.VolumeId, "ours")
	f.expectOutOfReach(theirs.VolumeId, "theirs")
	f.Expect(f.tryCreate(claim(storage.Replicated, named(theirs.VolumeId), sized(8<<20)))).To(failWith(codes.AlreadyExists, "taken"))
	f.Expect(f.tryCreate(claim("", restoreOf(snapshot)))).To(failWith(codes.NotFound, "not found"))
	f.Expect(errorOf(f.CreateSnapshot(f.ctx, &csi.CreateSnapshotRequest{Name: snapshot, SourceVolumeId: theirs.VolumeId}))).To(failWith(codes.AlreadyExists, "taken"))
	f.Expect(f.ListSnapshots(f.ctx, &csi.ListSnapshotsRequest{SnapshotId: snapshot})).To(HaveField("Entries", BeEmpty()))
	f.Expect(f.deleteSnapshot(snapshot)).To(Succeed())
	own := f.create(storage.Replicated)
	for _, vm := range []string{"theirs", "theirs-by-capk", "../theirs", ""} {
		f.Expect(f.publish(own, vm)).To(failWith(codes.NotFound, "no such VM"))
	}

	f.Expect(f.mentions("theirs", theirs)).To(beAttached())
	f.Expect(f.infraSnapshots()).To(ConsistOf(HaveField("DeletionTimestamp", BeNil())))
	f.Expect(neighbour.published()).To(HaveKey(theirs.VolumeId))
}

func TestABootDiskIsOutOfReachEvenWithTheClustersLabelsAndPrefix(t *testing.T) {
	f := parallel(t, func(f *tenant) {
		f.options.LegacyLabels = map[string]string{"cluster.x-k8s.io/cluster-name": f.options.ClusterName}
	})
	f.boot("pvc-berth")
	f.boot("pvc-capk", byCAPK)
	for _, id := range []string{"pvc-berth-root", "pvc-capk-root", "root", "../pvc-capk-root", "a/b", "%2e"} {
		f.expectOutOfReach(id, "pvc-berth")
	}
	f.Expect(f.dataVolumes()).To(And(HaveLen(2), HaveEach(HaveField("DeletionTimestamp", BeNil()))))
	f.Expect(f.mentions("pvc-berth", &csi.Volume{VolumeId: "root"})).To(ContainElements("template", "instance"))
}

func TestATenantCanNeitherReserveANameNorAdoptAClaim(t *testing.T) {
	f := parallel(t)
	f.Expect(f.create("", named("pvc-future-root")).VolumeId).To(MatchRegexp(`^pvc-[0-9a-f]+$`))

	stray := &corev1.PersistentVolumeClaim{ObjectMeta: f.meta("pvc-" + string(uuid.NewUUID()))}
	stray.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	stray.Spec.Resources = f.blank("", nil).Spec.Storage.Resources
	f.add(stray)
	f.Expect(f.tryCreate(claim("", named(stray.Name)))).To(failWith(codes.AlreadyExists, "taken"))
}

func TestAHandMadePVCannotShareASingleNodeVolumeOrConfuseTheGuest(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create(storage.Replicated)
	with := func(key, value string) error {
		return f.publish(&csi.Volume{VolumeId: volume.VolumeId, VolumeContext: map[string]string{key: value}}, "worker")
	}
	f.Expect(errorOf(f.ControllerPublishVolume(f.ctx, f.publication(volume, "worker", sharedBlock)))).To(failWith(codes.InvalidArgument, "one node at a time"))
	f.Expect(with(driver.SerialKey, "boot")).To(failWith(codes.FailedPrecondition, "has the serial boot already"))
	f.Expect(with(driver.SerialKey, volume.VolumeId)).To(failWith(codes.InvalidArgument, "at most 36"))
	f.Expect(with(driver.BusKey, "usb")).To(failWith(codes.InvalidArgument, "usb"))
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
	f.Expect(with(driver.BusKey, driver.BusSCSI)).To(Succeed())
}

func TestOneWriteHandsAVolumeToAnotherCluster(t *testing.T) {
	f := parallel(t, takingOver)
	heir := f.neighbour()
	f.boot("old")
	heir.boot("new")
	volume := f.legacyVolume()
	f.Expect(f.publish(volume, "old")).To(Succeed())

	dv := &cdiv1.DataVolume{}
	f.edit(volume.VolumeId, dv, func() { maps.Copy(dv.Labels, volumes.Owner{ClusterID: heir.options.ClusterID}.Labels()) })
	f.expectOutOfReach(volume.VolumeId, "old")
	f.Expect(f.mentions("old", volume)).To(beAttached())
	f.Expect(heir.publish(volume, "new")).To(failWith(codes.FailedPrecondition, "a VM outside this cluster"))

	f.Expect(f.vms().RemoveVolume(f.ctx, "old", &kubevirtv1.RemoveVolumeOptions{Name: volume.VolumeId})).To(Succeed())
	f.Eventually(heir.publish).WithArguments(volume, "new").Should(Succeed())
	f.Expect(f.mentions("old", volume)).To(BeEmpty())
}

func TestEnforcementFollowsThePropagatedSetWithoutARestart(t *testing.T) {
	f := parallel(t)
	early := f.create(storage.Replicated, sized(8<<20))
	config := controller.Config{PropagatedOnly: true, Classes: []infrav1.PropagatedClass{{InfraClass: storage.SingleWriter, Reach: infrav1.ReachAnywhere}}}
	f.configure(config)
	f.Expect(f.tryCreate(claim(storage.SingleWriter))).To(Succeed())
	f.Expect(f.tryCreate(claim(storage.Replicated))).To(failWith(codes.InvalidArgument, "may use: longhorn"))
	f.Expect(f.tryCreate(claim(""))).To(failWith(codes.InvalidArgument, `the default infra class "replicated"`))
	f.Expect(errorOf(f.trySnapshot(early, nil))).To(failWith(codes.InvalidArgument, "not propagated"))
	f.Expect(f.tryCreate(claim(storage.Replicated, named(early.VolumeId), sized(8<<20)))).To(Succeed(), "a retry is not judged again")

	config.Classes = append(config.Classes, infrav1.PropagatedClass{InfraClass: storage.Replicated, Reach: infrav1.ReachAnywhere})
	config.SnapshotClasses = []controller.SnapshotClass{{InfraClass: "linstor", StorageClasses: []string{storage.Replicated}}}
	f.configure(config)
	f.Expect(f.tryCreate(claim(""))).To(Succeed())
	f.snapshot(early)
	f.Expect(errorOf(f.trySnapshot(early, ofSnapshotClass("ceph")))).To(failWith(codes.InvalidArgument, "may use: linstor"))
}

func TestABrokenPolicyFileAdmitsNothingNewAndLeavesTheRestWorking(t *testing.T) {
	f := parallel(t)
	volume := f.create("")
	for text, cause := range map[string]string{"": "is empty", "classes: 3": "is not valid"} {
		f.Expect(os.WriteFile(f.options.ConfigFile, []byte(text), 0o600)).To(Succeed())
		f.Expect(f.tryCreate(claim(""))).To(failWith(codes.Unavailable, cause))
	}
	f.Expect(f.delete(volume)).To(Succeed())

	f.Expect(os.WriteFile(f.options.ConfigFile, []byte("{}"), 0o600)).To(Succeed())
	f.create("")
}
