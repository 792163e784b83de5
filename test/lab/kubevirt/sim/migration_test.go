package sim_test

import (
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

type vmiMigration = kubevirtv1.VirtualMachineInstanceMigration

func (f *fixture) migrate(name, vm string, selector map[string]string) error {
	_, err := clientset.KubevirtV1().VirtualMachineInstanceMigrations(f.namespace).Create(f.ctx, &vmiMigration{
		ObjectMeta: f.meta(name),
		Spec:       kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: vm, AddedNodeSelector: selector},
	}, metav1.CreateOptions{})
	return err
}

func (f *fixture) awaitMigration(name string, phase kubevirtv1.VirtualMachineInstanceMigrationPhase) *vmiMigration {
	f.t.Helper()
	f.Eventually(read[vmiMigration](f, name)).Should(inPhase(phase))
	return get[vmiMigration](f, name)
}

func beUnmigratable(reason, message string) OmegaMatcher {
	return haveCondition(kubevirtv1.VirtualMachineInstanceIsMigratable, corev1.ConditionFalse, reason, message)
}

func TestTheFirstRuleThatFailsIsWhyAVMCannotMigrate(t *testing.T) {
	f := parallel(t)
	for name, faults := range map[string]int{"disk": 1, "gpu": 2, "bridge": 3, "annotated": 3} {
		vm := f.newVM(name, storage.SingleWriter)
		devices := &vm.Spec.Template.Spec.Domain.Devices
		if faults > 1 {
			devices.GPUs = []kubevirtv1.GPU{{Name: "gpu", DeviceName: "example.com/gpu"}}
		}
		if faults > 2 {
			devices.Interfaces, vm.Spec.Template.Spec.Networks = nil, nil
		}
		if name == "annotated" {
			vm.Spec.Template.ObjectMeta.Annotations = map[string]string{kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation: ""}
		}
		f.create(vm)
	}
	f.Expect(f.awaitReady("bridge")).To(beUnmigratable("InterfaceNotLiveMigratable", "masquerade"))
	f.Expect(f.awaitReady("annotated")).To(beUnmigratable("HostDeviceNotLiveMigratable", "PCI"))
	f.Expect(f.awaitReady("gpu")).To(beUnmigratable("HostDeviceNotLiveMigratable", "PCI"))
	f.Expect(f.awaitReady("disk")).To(beUnmigratable("DisksNotLiveMigratable", "PVC disk-root is not shared"))
	f.Expect(f.migrate("m", "disk", nil)).To(beRefused(http.StatusBadRequest, "DisksNotLiveMigratable"))
	f.Expect(f.migrate("m", "absent", nil)).To(beRefused(http.StatusBadRequest, "does not exist"))
}

func TestASingleWriterVolumeBlocksMigrationWhileAttached(t *testing.T) {
	f := parallel(t)
	f.provision(f.blank("data", storage.SingleWriter))
	f.Expect(f.boot(f.newVM("vm", "")).IsMigratable()).To(BeTrue())
	f.attach("data")
	f.Expect(f.vmi("vm")()).To(beUnmigratable("DisksNotLiveMigratable", "PVC data is not shared"))
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(Succeed())
	f.Eventually(f.vmi("vm")).Should(HaveField("IsMigratable()", true))
}

func TestAMigrationTakesVolumesAndAddressesAlong(t *testing.T) {
	f := parallel(t)
	f.provision(f.blank("data", ""))
	before := f.boot(f.newVM("vm", storage.ZoneC))
	f.attach("data")
	release := simulator.HoldMigration(f.key("vm"))
	f.Expect(f.migrate("m", "vm", nil)).To(Succeed())

	f.Eventually(f.vm("vm")).Should(showing(kubevirtv1.VirtualMachineStatusMigrating))
	f.Expect(f.migrate("second", "vm", nil)).To(beRefused(http.StatusBadRequest, "in-flight migration detected"))
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(beRefused(http.StatusUnprocessableEntity, "while VMI migration is in progress"))
	release()

	migration := f.awaitMigration("m", kubevirtv1.MigrationSucceeded)
	var phases []string
	for _, transition := range migration.Status.PhaseTransitionTimestamps {
		phases = append(phases, string(transition.Phase))
	}
	f.Expect(phases).To(Equal([]string{"Pending", "Scheduling", "Scheduled", "PreparingTarget", "TargetReady", "Running", "Succeeded"}))
	after := f.awaitReady("vm")
	f.Expect(after).To(And(HaveField("UID", before.UID), haveVolume("data", kubevirtv1.VolumeReady)))
	f.Expect(after.Status.NodeName).To(And(HavePrefix("host-"+hosts.ZoneC), Not(Equal(before.Status.NodeName))))
	f.Expect(after.Status.MigrationState).To(And(HaveField("MigrationUID", migration.UID), HaveField("Completed", true),
		HaveField("Failed", false), HaveField("SourceNode", before.Status.NodeName), HaveField("TargetNode", after.Status.NodeName)))

	target := get[corev1.Pod](f, after.Status.MigrationState.TargetPod)
	f.Eventually(f.vmi("vm")).Should(HaveField("Status.Interfaces", ConsistOf(HaveField("IP", target.Status.PodIP))))
	onTarget := And(inPhase(corev1.PodRunning), HaveField("Spec.NodeName", after.Status.NodeName))
	f.Eventually(f.pods).Should(ConsistOf(inPhase(corev1.PodSucceeded), onTarget, onTarget))

	f.Expect(f.migrate("back", "vm", nil)).To(Succeed())
	f.awaitMigration("back", kubevirtv1.MigrationSucceeded)
	f.Expect(f.vms.RemoveVolume(f.ctx, "vm", remove("data"))).To(Succeed())
	f.Eventually(f.vmi("vm")).Should(And(haveOnlyItsRootVolume(), HaveField("Status.NodeName", before.Status.NodeName)))
}

func TestAnAddedSelectorOnlyNarrows(t *testing.T) {
	f := parallel(t)
	pinned := f.newVM("pinned", "")
	pinned.Spec.Template.Spec.NodeSelector = map[string]string{corev1.LabelTopologyZone: hosts.ZoneA}
	f.create(pinned, f.newVM("free", ""))
	for name, zone := range map[string]string{"pinned": hosts.ZoneA, "free": hosts.ZoneB} {
		f.awaitReady(name)
		f.Expect(f.migrate(name, name, map[string]string{corev1.LabelTopologyZone: hosts.ZoneB})).To(Succeed())
		f.Expect(f.zoneOf(f.awaitMigration(name, kubevirtv1.MigrationSucceeded).Status.MigrationState.TargetNode)).To(Equal(zone))
	}
}

func TestAMigrationThatFailsLeavesTheVMWhereItWas(t *testing.T) {
	f := parallel(t)
	before := f.boot(f.newVM("vm", ""))
	expectState := func(state OmegaMatcher) {
		t.Helper()
		f.Eventually(f.pods).Should(HaveLen(1))
		f.Expect(f.awaitReady("vm")).To(And(HaveField("UID", before.UID), HaveField("Status.NodeName", before.Status.NodeName),
			HaveField("Status.MigrationState", state)))
	}

	f.Expect(f.migrate("unschedulable", "vm", map[string]string{corev1.LabelHostname: "nowhere"})).To(Succeed())
	f.awaitMigration("unschedulable", kubevirtv1.MigrationFailed)
	expectState(BeNil())

	mend := simulator.FailMigration(f.key("vm"), "no convergence")
	f.Expect(f.migrate("failed", "vm", nil)).To(Succeed())
	f.awaitMigration("failed", kubevirtv1.MigrationFailed)
	expectState(And(HaveField("Failed", true), HaveField("FailureReason", "no convergence")))
	mend()

	defer simulator.HoldMigration(f.key("vm"))()
	f.Expect(f.migrate("aborted", "vm", nil)).To(Succeed())
	aborted := f.awaitMigration("aborted", kubevirtv1.MigrationRunning)
	f.delete(aborted)
	f.awaitGone(aborted)
	expectState(And(HaveField("Failed", true), HaveField("AbortStatus", kubevirtv1.MigrationAbortSucceeded)))
}

func TestAHotpluggedVolumeThatCannotFollowFailsTheMigration(t *testing.T) {
	f := parallel(t)
	f.create(f.blank("data", storage.ZoneA))
	f.boot(f.newVM("vm", ""))
	f.Expect(f.migrate("there", "vm", map[string]string{corev1.LabelTopologyZone: hosts.ZoneA})).To(Succeed())
	f.awaitMigration("there", kubevirtv1.MigrationSucceeded)
	f.attach("data")

	f.Expect(f.migrate("away", "vm", map[string]string{corev1.LabelTopologyZone: hosts.ZoneB})).To(Succeed())
	f.awaitMigration("away", kubevirtv1.MigrationFailed)
	f.Expect(f.awaitReady("vm")).To(haveVolume("data", kubevirtv1.VolumeReady))
	f.Eventually(f.pods).Should(HaveEach(Or(Satisfy(func(pod corev1.Pod) bool { return virt.IsLauncher(&pod) && hosts.Finished(&pod) }),
		HaveField("Spec.NodeName", HavePrefix("host-"+hosts.ZoneA)))))
}

func TestAVolumeThatComesAfterTheTargetsPodsWedgesTheMigration(t *testing.T) {
	for wedged, earlier := range map[kubevirtv1.VirtualMachineInstanceMigrationPhase][]string{
		kubevirtv1.MigrationScheduling: nil, kubevirtv1.MigrationPreparingTarget: {"early"},
	} {
		t.Run(string(wedged), func(t *testing.T) {
			f := parallel(t)
			f.provision(f.blank("late", ""))
			f.boot(f.newVM("vm", ""))
			for _, name := range earlier {
				f.provision(f.blank(name, ""))
				f.attach(name)
			}
			release := simulator.HoldMigrationIn(f.key("vm"), kubevirtv1.MigrationScheduling)
			f.Expect(f.migrate("m", "vm", nil)).To(Succeed())
			f.awaitMigration("m", kubevirtv1.MigrationScheduling)
			f.attach("late")
			release()

			phases := f.awaitMigration("m", kubevirtv1.MigrationFailed).Status.PhaseTransitionTimestamps
			f.Expect(phases[len(phases)-2].Phase).To(Equal(wedged))
		})
	}
}

func TestDeletingAMigrationDoesNothingWhileItsTargetIsPrepared(t *testing.T) {
	f := parallel(t)
	f.boot(f.newVM("vm", ""))
	release := simulator.HoldMigrationIn(f.key("vm"), kubevirtv1.MigrationPreparingTarget)
	f.Expect(f.migrate("m", "vm", nil)).To(Succeed())
	migration := f.awaitMigration("m", kubevirtv1.MigrationPreparingTarget)
	f.delete(migration)
	f.Eventually(read[vmiMigration](f, "m")).Should(And(inPhase(kubevirtv1.MigrationPreparingTarget),
		haveCondition(kubevirtv1.VirtualMachineInstanceMigrationAbortRequested, corev1.ConditionTrue, "", "")))

	release()
	f.awaitGone(migration)
	f.Expect(f.vmi("vm")()).To(HaveField("Status.MigrationState.AbortStatus", kubevirtv1.MigrationAbortSucceeded))
}

func TestTheClustersLimitOnMigrationsComesFromTheConfiguration(t *testing.T) {
	f := serial(t)
	f.create(f.newVM("first", storage.ZoneA), f.newVM("second", storage.ZoneB))
	f.awaitReady("first")
	f.awaitReady("second")
	restore := f.configure(func(kubevirt *kubevirtv1.KubeVirt) {
		kubevirt.Spec.Configuration.MigrationConfiguration = &kubevirtv1.MigrationConfiguration{ParallelMigrationsPerCluster: new(uint32(1))}
	})
	defer simulator.HoldMigration(f.key("first"))()
	f.Expect(f.migrate("first", "first", nil)).To(Succeed())
	f.awaitMigration("first", kubevirtv1.MigrationRunning)
	f.Expect(f.migrate("second", "second", nil)).To(Succeed())
	f.awaitMigration("second", kubevirtv1.MigrationPending)
	f.Consistently(read[vmiMigration](f, "second")).Should(inPhase(kubevirtv1.MigrationPending))

	restore()
	f.awaitMigration("second", kubevirtv1.MigrationSucceeded)
}

func TestAMigrationSaysThatAQuotaKeepsItsTargetOut(t *testing.T) {
	f := parallel(t)
	f.boot(f.newVM("vm", ""))
	quota := &corev1.ResourceQuota{ObjectMeta: f.meta("pods"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse("1")}}}
	f.create(quota)
	f.Eventually(read[corev1.ResourceQuota](f, "pods")).Should(HaveField("Status.Used", HaveKey(corev1.ResourcePods)))
	f.Expect(f.migrate("m", "vm", nil)).To(Succeed())
	f.Eventually(read[vmiMigration](f, "m")).Should(And(inPhase(kubevirtv1.MigrationPending),
		haveCondition(kubevirtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, corev1.ConditionTrue, "", "")))
	f.delete(quota)
	f.awaitMigration("m", kubevirtv1.MigrationSucceeded)
}
