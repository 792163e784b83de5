package csi_test

import (
	"context"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// recordGuest plays the manager, for the VM worker.
func (f *tenant) recordGuest(guest record.Guest) {
	obj := &kubevirtv1.VirtualMachine{}
	f.edit("worker", obj, func() { record.Guests{All: []record.Guest{guest}}.Write(obj) })
}

func TestAGuestKeepsItsVolumeAfterItsVMIUntilItIsFenced(t *testing.T) {
	f := parallel(t)
	f.boot("worker")
	f.boot("other")
	volume := f.create(storage.Replicated)
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	guest := record.Guest{Instance: get(f, "worker", &kubevirtv1.VirtualMachineInstance{}).UID, Boots: []record.Boot{{Host: "lost"}}}
	f.recordGuest(guest)
	f.halt("worker")
	unpublish := f.hurried(func(f *tenant) error { return f.unpublish(volume, "worker") })
	f.Eventually(unpublish).Should(failWith(codes.DeadlineExceeded, "Berth's manager to confirm"), "while the manager is down")

	guest.Doubt, guest.Volumes = infrav1.ReasonHostNotReady, []string{volume.VolumeId}
	f.recordGuest(guest)
	vm := &kubevirtv1.VirtualMachine{}
	f.edit("worker", vm, func() {
		spec := &vm.Spec.Template.Spec
		spec.Volumes, spec.Domain.Devices.Disks = spec.Volumes[:len(spec.Volumes)-1], spec.Domain.Devices.Disks[:len(spec.Domain.Devices.Disks)-1]
	})
	f.Expect(f.mentions("worker", volume)).To(BeEmpty())
	unfenced := failWith(codes.FailedPrecondition, "host lost is not ready")
	f.Eventually(unpublish).Should(unfenced)
	f.Expect(f.publish(volume, "other")).To(unfenced)
	f.Expect(f.delete(volume)).To(unfenced)

	guest.Doubt, guest.Volumes, guest.Ended = "", nil, new(metav1.Now())
	f.recordGuest(guest)
	f.Eventually(unpublish).Should(Succeed())
	f.Expect(f.publish(volume, "other")).To(Succeed())
}

func TestAFencedGuestFreesItsVolumeThoughItsVMIStillRuns(t *testing.T) {
	underBothGates(t, func(f *tenant) {
		volume := f.create(storage.Replicated)
		f.Expect(f.publish(volume, "worker")).To(Succeed())
		vmi := get(f, "worker", &kubevirtv1.VirtualMachineInstance{})
		f.boot("other", func(vm *kubevirtv1.VirtualMachine) {
			if inZone(hosts.ZoneA)(vm); vmi.Status.NodeName < hosts.Name(hosts.ZoneB, 1) {
				inZone(hosts.ZoneB)(vm)
			}
		})
		f.Expect(simulator.PowerOffHost(f.ctx, vmi.Status.NodeName)).To(Succeed())
		f.t.Cleanup(func() {
			f.Expect(simulator.RebootHost(context.WithoutCancel(f.ctx), vmi.Status.NodeName)).To(Succeed())
		})

		f.recordGuest(record.Guest{Instance: vmi.UID, Ended: new(metav1.Now())})
		f.Expect(f.unpublish(volume, "worker")).To(Succeed())
		f.Expect(f.publish(volume, "other")).To(Succeed())
		f.Expect(f.vmi("worker")).To(HaveField("Status.Phase", kubevirtv1.Running))
	})
}
