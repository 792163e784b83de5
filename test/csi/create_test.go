package csi_test

import (
	"math"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// ownClass returns a class that only this test uses.
func (f *tenant) ownClass(provisioner string, mode storagev1.VolumeBindingMode) string {
	name := f.namespace + "-" + rand.String(5)
	f.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, VolumeBindingMode: &mode})
	// CDI refuses a DataVolume that comes before its class's profile.
	f.Eventually(func() error {
		return cluster.Client.Get(f.ctx, client.ObjectKey{Name: name}, &cdiv1.StorageProfile{})
	}).Should(Succeed())
	return name
}

func (f *tenant) limitStorage(limit string) {
	hard := corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(limit)}
	quota := &corev1.ResourceQuota{ObjectMeta: f.meta("storage"), Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	f.add(quota)
	f.Eventually(func() corev1.ResourceList { return get(f, quota.Name, quota).Status.Used }).ShouldNot(BeEmpty())
}

func TestAVolumeTakesItsModesFromTheStorageProfileAndLeavesNothingBehind(t *testing.T) {
	f := parallel(t)
	request := claim(storage.Replicated)
	volume := f.create(storage.Replicated, named(request.Name))
	f.Expect(volume.VolumeId).To(Equal(request.Name))
	f.Expect(volume.VolumeContext).To(And(HaveKeyWithValue(driver.BusKey, "scsi"), HaveKeyWithValue(driver.SerialKey, HaveLen(driver.VirtioSerialLength))))
	f.Expect(f.infraClaim(volume)).To(And(
		HaveField("Status.Phase", corev1.ClaimBound),
		HaveField("Spec.AccessModes", ConsistOf(corev1.ReadWriteMany)),
		HaveField("Spec.VolumeMode", HaveValue(Equal(corev1.PersistentVolumeBlock))),
	))

	f.Expect(f.delete(volume)).To(Succeed())
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.Eventually(f.exists).WithArguments(volume.VolumeId, &corev1.PersistentVolumeClaim{}).Should(BeFalse())
}

func TestAQuotaFailureIsReportedInTheInfraClustersWordsAndLeavesNothing(t *testing.T) {
	f := parallel(t)
	f.limitStorage("500Mi")
	f.Expect(f.tryCreate(claim(storage.Replicated))).To(failWith(codes.ResourceExhausted, "exceeded quota: storage"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}

func TestAClassThatCannotServeIsReportedAndLeavesNothing(t *testing.T) {
	f := parallel(t)
	f.Expect(f.tryCreate(claim("absent"))).To(failWith(codes.InvalidArgument, `"absent" not found`))
	f.Expect(f.tryCreate(claim("../nodes"))).To(failWith(codes.InvalidArgument, "cannot be the name"))
	modeless := f.ownClass("example.com/unknown", storagev1.VolumeBindingImmediate)
	f.Expect(f.tryCreate(claim(modeless))).To(failWith(codes.InvalidArgument, "StorageProfile"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}

func TestAProvisioningFailureIsReportedAndARetryFinishesOnceItIsMended(t *testing.T) {
	f := parallel(t)
	class := f.ownClass(storage.LINSTOR, storagev1.VolumeBindingImmediate)
	mend := simulator.FailProvisioning(class, "the pool is full")
	request := claim(class)
	f.Expect(f.tryCreate(request)).To(failWith(codes.Unavailable, "the pool is full"))
	mend()
	f.Eventually(f.tryCreate).WithArguments(request).Should(Succeed())
}

func TestARetryWithAnotherClassSourceModeOrSizeIsRefused(t *testing.T) {
	f := parallel(t)
	volume, other := f.create(storage.Replicated), f.create(storage.Replicated)
	same := named(volume.VolumeId)
	f.Expect(f.create(storage.Replicated, same).VolumeContext).To(Equal(volume.VolumeContext))
	for differs, request := range map[string]*csi.CreateVolumeRequest{
		"class":       claim(storage.SingleWriter, same),
		"source":      claim(storage.Replicated, same, cloneOf(other.VolumeId)),
		"access mode": claim(storage.Replicated, same, as(sharedBlock)),
		"size":        claim(storage.Replicated, same, sized(2*gibibyte)),
	} {
		f.Expect(f.tryCreate(request)).To(failWith(codes.AlreadyExists, "another "+differs))
	}
}

func TestARequestThatCannotBeMetIsRefusedWithTheCause(t *testing.T) {
	f := parallel(t)
	sharedFilesystem := &csi.VolumeCapability{AccessType: filesystem.AccessType, AccessMode: sharedBlock.AccessMode}
	f.Expect(f.tryCreate(claim("", as(sharedFilesystem)))).To(failWith(codes.FailedPrecondition, "volumeMode: Block"))
	f.Expect(f.tryCreate(claim("", onBus("sata")))).To(failWith(codes.InvalidArgument, `bus "sata"`))
	f.Expect(f.tryCreate(claim("", sized(-1)))).To(failWith(codes.InvalidArgument, "negative"))
	f.Expect(f.tryCreate(claim("", sized(math.MaxInt64)))).To(failWith(codes.OutOfRange, "more than a volume can have"))
	f.Expect(f.tryCreate(claim("", cloneOf("")))).To(failWith(codes.InvalidArgument, "neither a volume nor a snapshot"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}

func TestValidationConfirmsBlockAndDeniesSharingASingleNodeVolume(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated, as(block))
	validate := func(capability *csi.VolumeCapability) (*csi.ValidateVolumeCapabilitiesResponse, error) {
		return f.ValidateVolumeCapabilities(f.ctx, &csi.ValidateVolumeCapabilitiesRequest{
			VolumeId: volume.VolumeId, VolumeCapabilities: []*csi.VolumeCapability{capability},
		})
	}
	f.Expect(validate(block)).To(HaveField("Confirmed.VolumeCapabilities", HaveLen(1)))
	f.Expect(validate(sharedBlock)).To(And(HaveField("Confirmed", BeNil()), HaveField("Message", ContainSubstring("one node at a time"))))
}
