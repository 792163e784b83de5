package csi_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func TestAQuotaWithNoRoomForCDIsSecondClaimIsReportedAndLeavesNothing(t *testing.T) {
	f := parallel(t)
	f.limitStorage("15Gi")
	f.Expect(f.tryCreate(claim(storage.Replicated, sized(10*gibibyte)))).To(And(
		failWith(codes.ResourceExhausted, "exceeded quota: storage"), MatchError(ContainSubstring(`"prime-`))))
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.Eventually(f.tryCreate).WithArguments(claim(storage.Replicated, sized(7*gibibyte))).Should(Succeed())
}

func TestAQuotaWithNoRoomForARestoresTemporaryClaimsIsReported(t *testing.T) {
	f := parallel(t)
	snapshot := f.snapshot(f.create(storage.Replicated))
	f.limitStorage("3500Mi")
	f.Expect(f.tryCreate(claim(storage.MultiZoneImmediate, restoreOf(snapshot)))).To(And(
		failWith(codes.ResourceExhausted, "exceeded quota: storage"), MatchError(ContainSubstring(`"tmp-pvc-`))))
	f.Expect(f.dataVolumes()).To(HaveLen(1))
}

func TestAQuotaThatHoldsUpAFirstAttachmentIsNamed(t *testing.T) {
	f := parallel(t)
	f.boot("worker", inZone(hosts.ZoneA))
	f.limitStorage("15Gi")
	volume := f.create(storage.ZoneA, sized(10*gibibyte), forWorkersIn(hosts.ZoneA))
	f.Eventually(f.hurried(func(f *tenant) error { return f.publish(volume, "worker") })).Should(MatchError(ContainSubstring("exceeded quota: storage")))

	f.Expect(cluster.Client.Delete(f.ctx, &corev1.ResourceQuota{ObjectMeta: f.meta("storage")})).To(Succeed())
	f.Eventually(f.publish).WithArguments(volume, "worker").Should(Succeed())
}

func TestOnlyAnEventWhoseCauseStillStandsFailsACreate(t *testing.T) {
	f := parallel(t)
	// Nobody provisions this class, so its claim stays pending.
	class, profile := f.ownClass("example.com/slow", storagev1.VolumeBindingImmediate), &cdiv1.StorageProfile{}
	f.edit(class, profile, func() {
		profile.Spec.ClaimPropertySets = []cdiv1.ClaimPropertySet{
			{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, VolumeMode: new(corev1.PersistentVolumeBlock)},
		}
	})
	f.Eventually(func() []cdiv1.ClaimPropertySet { return get(f, class, profile).Status.ClaimPropertySets }).ShouldNot(BeEmpty())
	request, pending := claim(class), &corev1.PersistentVolumeClaim{}
	create := f.hurried(func(f *tenant) error { return f.tryCreate(request) })
	f.Eventually(create).Should(failWith(codes.DeadlineExceeded, "Pending"))
	f.Eventually(f.exists).WithArguments(request.Name, pending).Should(BeTrue())
	warn := func(name, reason, message string) {
		f.add(&corev1.Event{
			ObjectMeta: f.meta(name), Type: corev1.EventTypeWarning, Reason: reason, Message: message, LastTimestamp: metav1.Now(),
			InvolvedObject: corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: f.namespace, Name: pending.Name, UID: pending.UID},
		})
	}

	warn("race", "ProvisioningFailed", "Error saving claim: Operation cannot be fulfilled on persistentvolumeclaims")
	f.add(f.plainClaim("prime-granted"))
	warn("stale", "ErrCreatingPVCPrime", `persistentvolumeclaims "prime-granted" is forbidden: exceeded quota: storage`)
	f.Expect(create()).To(failWith(codes.DeadlineExceeded, ""))
	warn("failure", "ProvisioningFailed", "the pool is full")
	f.Eventually(create).Should(failWith(codes.Unavailable, "the pool is full"))
}

// plainClaim is one that nothing ever binds.
func (f *tenant) plainClaim(name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: f.meta(name), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: new("none"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
}

// The provisioner repeats a create that may be in progress, also for a deleted claim, until it gets a final code.
func TestAFailingCreateEndsOnceItsClaimIsDeleted(t *testing.T) {
	f := parallel(t)
	class := f.ownClass(storage.LINSTOR, storagev1.VolumeBindingImmediate)
	t.Cleanup(simulator.FailProvisioning(class, "the pool is full"))
	wanted := f.plainClaim("data")
	f.add(wanted)
	request := claim(class, named("pvc-"+string(wanted.UID)))
	request.Parameters[controller.ClaimNamespaceParameter], request.Parameters[controller.ClaimNameParameter] = f.namespace, wanted.Name
	f.Expect(f.tryCreate(request)).To(failWith(codes.Unavailable, "the pool is full"))
	f.Expect(f.dataVolumes()).To(HaveLen(1))

	f.Expect(cluster.Client.Delete(f.ctx, wanted)).To(Succeed())
	f.Eventually(f.exists).WithArguments(wanted.Name, wanted).Should(BeFalse())
	f.Expect(f.tryCreate(request)).To(failWith(codes.FailedPrecondition, "has been deleted"))
	f.Expect(f.dataVolumes()).To(BeEmpty())

	// As after a sweep. A new claim of the old name is another claim.
	f.add(f.plainClaim("data"))
	f.Expect(f.tryCreate(request)).To(failWith(codes.FailedPrecondition, "has been deleted"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}
