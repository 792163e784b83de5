package e2e_test

import (
	"context"
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/rules/hardware"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// aWhile is how long a spec watches for something not to happen.
const aWhile = time.Second

// provisionShared provisions small volumes that can follow a migration.
func (s *sandbox) provisionShared(ctx context.Context, names ...string) {
	GinkgoHelper()
	var volumes []*cdiv1.DataVolume
	for _, name := range names {
		volumes = append(volumes, s.blank(name, storage.Replicated, "64Mi"))
	}
	s.provision(ctx, volumes...)
}

// pods is for Eventually: it returns a function that lists the sandbox's Pods with all the labels.
func (s *sandbox) pods(labels client.MatchingLabels) func(context.Context) ([]corev1.Pod, error) {
	return func(ctx context.Context) ([]corev1.Pod, error) {
		var pods corev1.PodList
		err := management.List(ctx, &pods, client.InNamespace(s.namespace), labels)
		return pods.Items, err
	}
}

var attachmentPods = client.MatchingLabels{kubevirtv1.AppLabel: "hotplug-disk"}

func listData(field string) types.GomegaMatcher {
	return HaveField(field, ContainElement(HaveField("Name", "data")))
}

func haveVolumeIn(name string, phase kubevirtv1.VolumePhase) types.GomegaMatcher {
	return HaveField("Status.VolumeStatus", ContainElement(And(HaveField("Name", name), HaveField("Phase", phase))))
}

func removal(volume string) *kubevirtv1.RemoveVolumeOptions {
	return &kubevirtv1.RemoveVolumeOptions{Name: volume}
}

var _ = DescribeTableSubtree("KubeVirt's hot-plug", Label("contract"), func(gate string, instanceRefusal int) {
	var s *sandbox
	// awaitGate returns once the gate is in force, which shows in how the endpoint of a VM's own VMI refuses.
	awaitGate := func(ctx context.Context) {
		GinkgoHelper()
		vmis := theLab.Management.KubeVirt.KubevirtV1().VirtualMachineInstances(s.namespace)
		Eventually(ctx, func() error { return vmis.RemoveVolume(ctx, "vm", removal("absent")) }).Should(beRefused(instanceRefusal, ""))
	}

	BeforeEach(func(ctx context.Context) {
		useGates(ctx, gate)
		s = newSandbox(ctx)
		s.provisionShared(ctx, "data")
	})

	It("adds a volume to the template and the guest, removes it, and repeats neither", func(ctx context.Context) {
		host := s.boot(ctx, s.smallVM("vm")).Status.NodeName
		awaitGate(ctx)
		s.plug(ctx, "data")
		Expect(s.vm("vm")(ctx)).To(HaveField("Spec.Template.Spec.Volumes", ContainElement(Satisfy(hardware.Hotpluggable))))
		Expect(s.vmi("vm")(ctx)).To(And(
			HaveField("Spec.Domain.Devices.Disks", ContainElement(HaveField("Serial", "data"))),
			HaveField("Status.VolumeStatus", ContainElement(And(
				HaveField("Name", "data"), HaveField("Target", HavePrefix("sd")), HaveField("HotplugVolume", Not(BeNil())),
				HaveField("PersistentVolumeClaimInfo.ClaimName", "data"),
			)))))
		Expect(s.pods(attachmentPods)(ctx)).To(ConsistOf(HaveField("Spec.NodeName", host)))

		Expect(s.vms.AddVolume(ctx, "vm", addition("data", kubevirtv1.DiskBusSCSI))).To(beRefused(http.StatusConflict, "already exists"))
		Expect(s.vms.RemoveVolume(ctx, "vm", removal("root"))).To(beRefused(http.StatusConflict, "not hotpluggable"))

		s.unplug(ctx, "data")
		Expect(s.pods(attachmentPods)(ctx)).To(BeEmpty(), "a volume's status outlasts its Pod")
		Expect(s.vm("vm")(ctx)).NotTo(listData("Spec.Template.Spec.Volumes"))
		Expect(s.vms.RemoveVolume(ctx, "vm", removal("data"))).To(beRefused(http.StatusConflict, "does not exist"))
	})

	It("leaves a VMI that has not started its volumes, until a restart replaces it", func(ctx context.Context) {
		vm := s.smallVM("vm")
		selecting(corev1.LabelHostname, "nowhere")(&vm.Spec)
		virt.ApplyRequest(&vm.Spec.Template.Spec, kubevirtv1.VirtualMachineVolumeRequest{AddVolumeOptions: addition("data", kubevirtv1.DiskBusSCSI)})
		s.submit(ctx, vm)
		Eventually(ctx, s.vmi("vm")).Should(report(corev1.PodScheduled, corev1.ConditionFalse))
		awaitGate(ctx)
		stuck := must(s.vmi("vm")(ctx))

		s.removeVolume(ctx, "vm", "data")
		Consistently(ctx, s.vmi("vm")).WithTimeout(aWhile).Should(listData("Spec.Volumes"))

		Eventually(ctx, func() error { return s.vms.Restart(ctx, "vm", &kubevirtv1.RestartOptions{}) }).Should(Succeed())
		Eventually(ctx, s.vmi("vm")).Should(And(HaveField("UID", Not(Equal(stuck.UID))), Not(listData("Spec.Volumes"))))
		Eventually(ctx, s.vm("vm")).Should(And(HaveField("Status.VolumeRequests", BeEmpty()), Not(listData("Spec.Template.Spec.Volumes"))))
	})

	It("reaches a VM whose updateVolumesStrategy is Migration only under the older gate", func(ctx context.Context) {
		vm := s.smallVM("vm")
		vm.Spec.UpdateVolumesStrategy = new(kubevirtv1.UpdateVolumesStrategyMigration)
		s.boot(ctx, vm)
		awaitGate(ctx)
		s.addVolume(ctx, addition("data", kubevirtv1.DiskBusSCSI))
		Eventually(ctx, s.vm("vm")).Should(listData("Spec.Template.Spec.Volumes"))
		if gate == virt.HotplugVolumes {
			Eventually(ctx, s.vmi("vm")).Should(haveReadyVolume("data"))
		} else {
			Consistently(ctx, s.vmi("vm")).WithTimeout(aWhile).ShouldNot(listData("Spec.Volumes"))
		}
	})
},
	Entry("under the gate HotplugVolumes", virt.HotplugVolumes, http.StatusConflict),
	Entry("under the gate DeclarativeHotplugVolumes", virt.DeclarativeHotplugVolumes, http.StatusBadRequest),
)

var _ = It("KubeVirt has the virtio ports that Berth counts, and one disk more holds up the others until it goes", Label("contract"), func(ctx context.Context) {
	s := newSandbox(ctx)
	ports, _ := hardware.VirtioPorts(s.boot(ctx, s.smallVM("vm")))
	var fitting []string
	for i := range ports {
		fitting = append(fitting, fmt.Sprint("fits-", i))
	}
	Expect(fitting).NotTo(BeEmpty())
	s.provisionShared(ctx, append(fitting, "excess", "scsi")...)
	for _, name := range fitting {
		s.addVolume(ctx, addition(name, kubevirtv1.DiskBusVirtio))
		Eventually(ctx, s.vmi("vm")).Should(haveReadyVolume(name))
	}
	Expect(s.vmi("vm")(ctx)).To(HaveField("Status.VolumeStatus", HaveEach(HaveField("Target", HavePrefix("vd")))))

	overflow := report(kubevirtv1.VirtualMachineInstanceSynchronized, corev1.ConditionFalse, "No more available PCI slots")
	s.addVolume(ctx, addition("excess", kubevirtv1.DiskBusVirtio))
	Eventually(ctx, s.vmi("vm")).Should(And(overflow, haveVolumeIn("excess", kubevirtv1.HotplugVolumeMounted)))
	s.addVolume(ctx, addition("scsi", kubevirtv1.DiskBusSCSI))
	Eventually(ctx, s.vmi("vm")).Should(haveVolumeIn("scsi", kubevirtv1.HotplugVolumeMounted))
	Consistently(ctx, s.vmi("vm")).WithTimeout(aWhile).ShouldNot(haveReadyVolume("scsi"))

	s.unplug(ctx, "excess")
	Eventually(ctx, s.vmi("vm")).Should(And(haveReadyVolume("scsi"), Not(overflow)))
})
