package csi_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var sharedFilesystem = &csi.VolumeCapability{AccessType: filesystem.AccessType, AccessMode: sharedBlock.AccessMode}

// allowShares plays the manager, which tells which classes can share.
func (f *tenant) allowShares(spec infrav1.SharedFilesystems, further ...string) {
	config := controller.Config{SharedFilesystems: &spec}
	for _, class := range append(further, storage.Replicated, storage.SharedFilesystem) {
		config.Classes = append(config.Classes, infrav1.PropagatedClass{Name: class, InfraClass: class, Reach: infrav1.ReachAnywhere, CanShare: true})
	}
	f.configure(config)
}

func sharingTenant(t *testing.T, changes ...func(*tenant)) *tenant {
	f := parallel(t, changes...)
	f.allowShares(infrav1.SharedFilesystems{})
	return f
}

func (f *tenant) mount(volume *csi.Volume, vm string) (map[string]string, error) {
	response, err := f.ControllerPublishVolume(f.ctx, f.publication(volume, vm, sharedFilesystem))
	return response.GetPublishContext(), err
}

func TestASharedFilesystemIsMountedByAllWorkersAndInUseUntilTheLastLetsGo(t *testing.T) {
	f := sharingTenant(t)
	f.boot("a")
	f.boot("b")
	volume := f.create(storage.SharedFilesystem, as(sharedFilesystem))
	f.Expect(volume.GetAccessibleTopology()).To(BeEmpty())
	// A tenant's admin can write any attribute.
	volume.VolumeContext = map[string]string{driver.ExportKey: "nfs://198.18.255.1/volumes", "share": "/"}
	own := map[string]string{driver.ExportKey: "nfs://198.18.255.1:2049/volumes/" + f.infraClaim(volume).Spec.VolumeName, driver.LayoutKey: "Data"}
	for _, vm := range []string{"a", "b", "a"} {
		f.Expect(f.mount(volume, vm)).To(Equal(own))
		f.Expect(f.mentions(vm, volume)).To(BeEmpty())
	}
	f.Expect(f.published()).To(HaveKeyWithValue(volume.VolumeId, ConsistOf(f.namespace+"/a", f.namespace+"/b")))

	grown, err := f.ControllerExpandVolume(f.ctx, &csi.ControllerExpandVolumeRequest{VolumeId: volume.VolumeId, CapacityRange: &csi.CapacityRange{RequiredBytes: 2 * gibibyte}})
	f.Expect(grown, err).To(And(HaveField("CapacityBytes", int64(2*gibibyte)), HaveField("NodeExpansionRequired", false)))
	f.Expect(f.infraClaim(volume).Spec.Resources.Requests.Storage().Value()).To(BeNumerically(">=", 2*gibibyte))

	f.Expect(f.unpublish(volume, "a")).To(Succeed())
	f.Expect(f.delete(volume)).To(failWith(codes.FailedPrecondition, "VM b has "+volume.VolumeId+" mounted"))
	f.Expect(f.unpublish(volume, "b")).To(Succeed())
	f.Expect(f.delete(volume)).To(Succeed())
	f.Expect(f.dataVolumes()).NotTo(ContainElement(HaveField("Name", volume.VolumeId)))
}

func TestAWorkerMountsWithTheOptionsOfTheInfraVolume(t *testing.T) {
	f := sharingTenant(t)
	f.boot("worker")
	volume, pv := f.create(storage.SharedFilesystem, as(sharedFilesystem)), &corev1.PersistentVolume{}
	f.edit(f.infraClaim(volume).Spec.VolumeName, pv, func() { pv.Spec.MountOptions = []string{"nfsvers=4.1", "nconnect=4"} })
	f.Expect(f.mount(volume, "worker")).To(HaveKeyWithValue(driver.OptionsKey, "nfsvers=4.1,nconnect=4"))
}

func TestASharedFilesystemThatCannotWorkIsRefusedBeforeAnythingIsMade(t *testing.T) {
	f := parallel(t)
	f.Expect(f.tryCreate(claim(storage.SharedFilesystem, as(sharedFilesystem)))).To(failWith(codes.FailedPrecondition, "set spec.sharedFilesystems"))
	f.allowShares(infrav1.SharedFilesystems{})
	f.Expect(f.tryCreate(claim(storage.ZoneA, as(sharedFilesystem)))).To(failWith(codes.InvalidArgument, "the classes that have are: nfs, replicated"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}

func TestAControllerThatMayNotReadTheExportWaitsForTheManagersRecord(t *testing.T) {
	f := sharingTenant(t, withoutClusterReads)
	request := claim(storage.SharedFilesystem, as(sharedFilesystem))
	create := f.hurried(func(f *tenant) error { return f.tryCreate(request) })
	f.Eventually(create).Should(MatchError(ContainSubstring("manager to record the export")))

	dv := get(f, request.Name, &cdiv1.DataVolume{})
	bound := get(f, request.Name, &corev1.PersistentVolumeClaim{}).Spec.VolumeName
	f.edit(dv.Name, dv, func() { record.Export{Volume: bound, Problem: "it holds no NFS export"}.Write(dv) })
	f.Eventually(create).Should(failWith(codes.Unavailable, "it holds no NFS export"))
	f.Expect(f.dataVolumes()).To(ConsistOf(HaveField("UID", dv.UID)), "no retry makes it anew")
	f.edit(dv.Name, dv, func() { record.Export{Volume: bound, URL: "nfs://server/folder"}.Write(dv) })
	f.Eventually(create).Should(Succeed())
}

func TestNobodyGetsTheExportOfAnotherTenantOrOfADisk(t *testing.T) {
	f := sharingTenant(t)
	other := f.neighbour()
	other.allowShares(infrav1.SharedFilesystems{})
	f.boot("own")
	other.boot("foreign")
	share, disk := f.create(storage.SharedFilesystem, as(sharedFilesystem)), f.create(storage.SharedFilesystem)

	f.Expect(errorOf(other.mount(share, "foreign"))).To(failWith(codes.NotFound, share.VolumeId))
	f.Expect(errorOf(f.mount(share, "foreign"))).To(failWith(codes.NotFound, "foreign"))
	disk.VolumeContext[driver.NFSKey] = "true"
	f.Expect(errorOf(f.mount(disk, "own"))).To(failWith(codes.InvalidArgument, "is a disk"))
	f.Expect(errorOf(f.ControllerPublishVolume(f.ctx, f.publication(share, "own", sharedBlock)))).To(failWith(codes.InvalidArgument, "no block device"))

	f.Expect(f.mount(share, "own")).To(HaveKey(driver.ExportKey))
	f.Expect(other.unpublish(share, "own")).To(Succeed())
	f.Expect(f.delete(share)).To(failWith(codes.FailedPrecondition, "mounted"))
	f.configure(controller.Config{})
	f.Expect(errorOf(f.mount(share, "own"))).To(failWith(codes.FailedPrecondition, "set spec.sharedFilesystems"))
	f.halt("own")
	f.Eventually(f.delete).WithArguments(share).Should(Succeed(), "a VM that is stopped has nothing mounted")
}

func TestAClassThatBindsLateOrHasNoCSIDriverSharesToo(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	late, inTree := f.ownClass(storage.NFS, storagev1.VolumeBindingWaitForFirstConsumer), f.ownClass(storage.NFSSubdir, storagev1.VolumeBindingImmediate)
	f.allowShares(infrav1.SharedFilesystems{}, late, inTree)
	for class, server := range map[string]string{late: "198.18.255.1", inTree: "nfs.invalid"} {
		volume := f.create(class, as(sharedFilesystem))
		f.Expect(f.mount(volume, "worker")).To(HaveKeyWithValue(driver.ExportKey, HavePrefix("nfs://"+server+":2049/")))
		f.Expect(f.tryCreate(claim(class, as(sharedFilesystem), cloneOf(volume.VolumeId)))).To(failWith(codes.InvalidArgument, "cannot clone"))
	}
}

func TestACopyOfASharedFilesystemIsOneToo(t *testing.T) {
	f := sharingTenant(t)
	f.boot("worker")
	source, disk := f.create(storage.Replicated, as(sharedFilesystem)), f.create(storage.Replicated)
	f.write(source, "first")
	first, err := f.mount(source, "worker")
	f.Expect(first, err).To(HaveKeyWithValue(driver.ExportKey, HavePrefix("nfs://linstor-csi-nfs.piraeus.svc:")))

	for _, from := range []change{cloneOf(source.VolumeId), restoreOf(f.snapshot(source))} {
		copied := f.create(storage.Replicated, as(sharedFilesystem), from)
		f.Expect(f.read(copied)).To(Equal("first"))
		f.Expect(f.mount(copied, "worker")).To(And(HaveKeyWithValue(driver.LayoutKey, "Data"), HaveKeyWithValue(driver.ExportKey, Not(Equal(first[driver.ExportKey])))))
		f.Expect(f.tryCreate(claim(storage.Replicated, from))).To(failWith(codes.InvalidArgument, "the source is a shared filesystem"))
		f.Expect(f.tryCreate(claim(storage.SharedFilesystem, as(sharedFilesystem), from))).To(failWith(codes.InvalidArgument, "only within its infra class"))
	}
	for _, from := range []change{cloneOf(disk.VolumeId), restoreOf(f.snapshot(disk))} {
		f.Expect(f.tryCreate(claim(storage.Replicated, as(sharedFilesystem), from))).To(failWith(codes.InvalidArgument, "the source is a disk"))
	}
}

func TestASharedFilesystemCountsAgainstTheLimits(t *testing.T) {
	f := parallel(t)
	f.configure(controller.Config{
		SharedFilesystems: &infrav1.SharedFilesystems{}, Limits: infrav1.StorageAmounts{Amounts: infrav1.Amounts{Volumes: new(int32(1))}},
		Classes: []infrav1.PropagatedClass{{InfraClass: storage.SharedFilesystem, Reach: infrav1.ReachAnywhere, CanShare: true}},
	})
	f.create(storage.SharedFilesystem, as(sharedFilesystem))
	f.Expect(f.tryCreate(claim(storage.SharedFilesystem, as(sharedFilesystem)))).To(failWith(codes.ResourceExhausted, "volumes"))
}

func TestCozystacksVolumeIsServedInTheLayoutThatItsFilesOrItsOperatorTell(t *testing.T) {
	f := parallel(t, takingOver)
	f.allowShares(infrav1.SharedFilesystems{TakeoverLayout: infrav1.LayoutData})
	f.boot("worker", byCAPK)
	dv := f.blank("pvc-"+string(uuid.NewUUID()), f.options.LegacyLabels)
	dv.Annotations = map[string]string{"cdi.kubevirt.io/storage.bind.immediate.requested": "true"}
	dv.Spec.Storage.AccessModes, dv.Spec.Storage.VolumeMode = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, new(corev1.PersistentVolumeFilesystem)
	f.add(dv)
	f.Eventually(func() cdiv1.DataVolumePhase { return get(f, dv.Name, &cdiv1.DataVolume{}).Status.Phase }).Should(Equal(cdiv1.Succeeded))
	volume := &csi.Volume{VolumeId: dv.Name, VolumeContext: map[string]string{driver.NFSKey: "true", driver.BusKey: "scsi", driver.SerialKey: string(dv.UID)}}

	undecided := And(HaveKey(driver.ExportKey), HaveKeyWithValue(driver.LayoutHintKey, "Data"), Not(HaveKey(driver.LayoutKey)))
	f.Expect(f.mount(volume, "worker")).To(undecided)
	f.Expect(f.mount(f.create(storage.Replicated, as(sharedFilesystem), restoreOf(f.snapshot(volume))), "worker")).To(undecided)

	f.edit(dv.Name, dv, func() { dv.Annotations[infrav1.LayoutAnnotation] = "root" })
	f.Expect(errorOf(f.mount(volume, "worker"))).To(failWith(codes.FailedPrecondition, "Root or Data"))
	f.edit(dv.Name, dv, func() { dv.Annotations[infrav1.LayoutAnnotation] = "Root" })
	f.Expect(f.mount(volume, "worker")).To(HaveKeyWithValue(driver.LayoutKey, "Root"))
}

func TestAGuestInDoubtKeepsItsSharedFilesystemInUseAndHoldsUpNoOtherWorker(t *testing.T) {
	f := sharingTenant(t)
	f.boot("worker")
	f.boot("other")
	volume := f.create(storage.SharedFilesystem, as(sharedFilesystem))
	guest := record.Guest{Instance: get(f, "worker", &kubevirtv1.VirtualMachineInstance{}).UID, Boots: []record.Boot{{Host: "lost"}}, Doubt: infrav1.ReasonHostNotReady}
	f.recordGuest(guest)
	f.Eventually(func() error {
		f.Expect(f.mount(volume, "worker")).To(HaveKey(driver.ExportKey))
		return f.unpublish(volume, "worker")
	}).Should(failWith(codes.FailedPrecondition, "host lost is not ready"))
	f.Expect(f.mount(volume, "other")).To(HaveKey(driver.ExportKey))
	f.Expect(f.unpublish(volume, "other")).To(Succeed())
	f.Expect(f.delete(volume)).To(failWith(codes.FailedPrecondition, "mounted"))

	guest.Doubt, guest.Ended = "", new(metav1.Now())
	f.recordGuest(guest)
	f.Eventually(f.unpublish).WithArguments(volume, "worker").Should(Succeed())
	f.Expect(f.delete(volume)).To(Succeed())
}
