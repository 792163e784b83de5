package csi_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func (f *tenant) useGates(gates ...string) {
	f.Expect(simulator.SetFeatureGates(f.ctx, gates...)).To(Succeed())
	f.t.Cleanup(func() {
		f.Expect(simulator.ResetFeatureGates(context.WithoutCancel(f.ctx))).To(Succeed())
	})
}

func underBothGates(t *testing.T, test func(*tenant)) {
	for _, gate := range []string{virt.HotplugVolumes, virt.DeclarativeHotplugVolumes} {
		t.Run(gate, func(t *testing.T) {
			f := serial(t)
			f.useGates(gate)
			f.boot("worker")
			test(f)
		})
	}
}

func TestManyVolumesAttachAndDetachAtOnce(t *testing.T) {
	underBothGates(t, func(f *tenant) {
		var volumes []*csi.Volume
		for range 6 {
			volumes = append(volumes, f.create(storage.Replicated))
		}
		together := func(call func(*csi.Volume, string) error, outcome OmegaMatcher) {
			var results []<-chan error
			for _, volume := range volumes {
				results = append(results, inBackground(func() error { return call(volume, "worker") }))
			}
			for i, result := range results {
				f.Expect(<-result).To(Succeed())
				f.Expect(f.mentions("worker", volumes[i])).To(outcome)
			}
		}
		together(f.publish, beAttached())
		f.Expect(f.published()).To(And(HaveLen(len(volumes)), HaveEach(ConsistOf(f.namespace+"/worker"))))
		together(f.unpublish, BeEmpty())
		f.Expect(f.published()).To(HaveEach(BeEmpty()))
	})
}

func TestAStoppedVMHoldsItsVolumeUntilItIsUnpublished(t *testing.T) {
	underBothGates(t, func(f *tenant) {
		f.boot("other")
		volume := f.create(storage.Replicated)
		f.Expect(f.publish(volume, "worker")).To(Succeed())
		f.halt("worker")
		f.Expect(f.publish(volume, "other")).To(failWith(codes.FailedPrecondition, "VM worker lists"))
		f.Expect(f.delete(volume)).To(failWith(codes.FailedPrecondition, "VM worker lists"))

		f.Expect(f.unpublish(volume, "worker")).To(Succeed())
		f.Expect(f.mentions("worker", volume)).To(BeEmpty())
		f.Expect(f.publish(volume, "worker")).To(beHeldOffBy("VM worker to run"))
		f.Expect(f.publish(volume, "other")).To(Succeed())
	})
}

func TestNoVolumeComesOrGoesWhileAMigrationCopies(t *testing.T) {
	underBothGates(t, func(f *tenant) {
		coming, going := f.create(storage.Replicated), f.attach(storage.Replicated)
		release := f.migrateUpTo(kubevirtv1.MigrationRunning)
		f.Expect(f.publish(coming, "worker")).To(beHeldOffBy("migration of VM worker"))
		f.Expect(f.publish(going, "worker")).To(Succeed(), "it is attached already")

		detached := inBackground(func() error { return f.unpublish(going, "worker") })
		f.Consistently(detached).ShouldNot(Receive())
		release()
		f.awaitMigration(kubevirtv1.MigrationSucceeded)
		f.Expect(f.publish(coming, "worker")).To(Succeed())
		f.Expect(<-detached).To(Succeed())
		f.Expect(f.mentions("worker", coming)).To(beAttached())
		f.Expect(f.mentions("worker", going)).To(BeEmpty())
	})
}

func TestWithoutAHotplugGateKubeVirtsRefusalIsPassedOn(t *testing.T) {
	f := serial(t)
	f.boot("worker")
	f.useGates()
	f.Expect(f.publish(f.create(storage.Replicated), "worker")).To(failWith(codes.FailedPrecondition, "feature gate"))
}

func TestASingleNodeVolumeGoesToOnlyOneOfSeveralRacingVMs(t *testing.T) {
	f := parallel(t)
	volume := f.create(storage.Replicated)
	vms := []string{"a", "b", "c"}
	for _, vm := range vms {
		f.boot(vm)
	}
	var results []<-chan error
	for _, vm := range vms {
		results = append(results, inBackground(func() error { return f.publish(volume, vm) }))
	}
	refused := failWith(codes.FailedPrecondition, "in use")
	f.Expect([]error{<-results[0], <-results[1], <-results[2]}).To(ConsistOf(Succeed(), refused, refused))
	f.Expect([][]string{f.mentions("a", volume), f.mentions("b", volume), f.mentions("c", volume)}).To(ConsistOf(beAttached(), BeEmpty(), BeEmpty()))
}

func TestASharedVolumeIsShareableInEachVMAndReadOnlyWhereAsked(t *testing.T) {
	f := parallel(t)
	f.boot("writer")
	f.boot("reader")
	volume := f.create(storage.Replicated, as(sharedBlock), onBus(driver.BusVirtio))
	for vm, readOnly := range map[string]bool{"writer": false, "reader": true} {
		request := f.publication(volume, vm, sharedBlock)
		request.Readonly = readOnly
		f.Expect(f.ControllerPublishVolume(f.ctx, request)).Error().NotTo(HaveOccurred())
		f.Expect(f.disks(vm)).To(ContainElement(And(
			HaveField("Serial", volume.VolumeContext[driver.SerialKey]), HaveField("Shareable", HaveValue(BeTrue())), HaveField("Cache", kubevirtv1.CacheNone),
			HaveField("Disk.Bus", kubevirtv1.DiskBusVirtio), HaveField("Disk.ReadOnly", readOnly),
		)))
	}

	f.Expect(f.ControllerUnpublishVolume(f.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.VolumeId})).Error().NotTo(HaveOccurred())
	f.Expect(append(f.mentions("writer", volume), f.mentions("reader", volume)...)).To(BeEmpty())
}

func TestARetryDoesNotSucceedUntilTheVolumeIsReadyAndSaysWhy(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	class := f.ownClass(storage.LINSTOR, storagev1.VolumeBindingWaitForFirstConsumer)
	mend := simulator.FailProvisioning(class, "the pool is full")
	volume := f.create(class)
	attempt := f.hurried(func(f *tenant) error { return f.publish(volume, "worker") })
	f.Eventually(attempt).Should(failWith(codes.DeadlineExceeded, "the pool is full"))
	f.Expect(f.mentions("worker", volume)).To(ContainElement("template"))
	f.Expect(attempt()).To(failWith(codes.DeadlineExceeded, ""))
	f.Expect(f.published()).To(HaveKeyWithValue(volume.VolumeId, BeEmpty()))

	mend()
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.mentions("worker", volume)).To(beAttached())
}

func TestAVolumeLeavesAVMIThatOutlivesItsVMAndAVMThatIsDeleted(t *testing.T) {
	f := parallel(t)
	for i, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationOrphan, metav1.DeletePropagationForeground} {
		vm, volume := fmt.Sprint("worker-", i), f.create(storage.Replicated)
		f.boot(vm)
		f.Expect(f.publish(volume, vm)).To(Succeed())
		f.Expect(cluster.Client.Delete(f.ctx, &kubevirtv1.VirtualMachine{ObjectMeta: f.meta(vm)}, client.PropagationPolicy(policy))).To(Succeed())
		if policy == metav1.DeletePropagationOrphan {
			f.Eventually(f.exists).WithArguments(vm, &kubevirtv1.VirtualMachine{}).Should(BeFalse())
			f.Expect(f.mentions(vm, volume)).To(ContainElement("Ready"))
		}
		f.Expect(f.unpublish(volume, vm)).To(Succeed())
		f.Expect(f.publish(volume, vm)).To(failWith(codes.NotFound, "no such VM"))
		f.Expect(f.delete(volume)).To(Succeed())
	}
}

func TestAVolumeThatWasDeletedByHandStillLeavesItsVM(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create(storage.Replicated)
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(cluster.Client.Delete(f.ctx, &cdiv1.DataVolume{ObjectMeta: f.meta(volume.VolumeId)})).To(Succeed())
	f.Expect(f.unpublish(volume, "worker")).To(Succeed())
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
}

func TestAVolumeCountsAsUnusedOnlyUntilItIsFirstAttached(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	volume := f.create("")
	f.Expect(get(f, volume.VolumeId, &cdiv1.DataVolume{}).Annotations).To(HaveKey(infrav1.UnusedAnnotation))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(get(f, volume.VolumeId, &cdiv1.DataVolume{}).Annotations).NotTo(HaveKey(infrav1.UnusedAnnotation))
}
