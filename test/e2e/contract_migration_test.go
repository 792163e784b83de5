package e2e_test

import (
	"context"
	"net/http"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

type vmiMigration = kubevirtv1.VirtualMachineInstanceMigration

// toNowhere keeps a migration's target from being scheduled.
var toNowhere = map[string]string{corev1.LabelHostname: "nowhere"}

// migrate starts a migration that has the VM's name. It is gone before the VM is.
func (s *sandbox) migrate(ctx context.Context, vm string, selector map[string]string) *vmiMigration {
	GinkgoHelper()
	Eventually(ctx, s.vmi(vm)).Should(report(kubevirtv1.VirtualMachineInstanceIsMigratable, corev1.ConditionTrue))
	migration := &vmiMigration{ObjectMeta: named(s.namespace, vm), Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: vm, AddedNodeSelector: selector}}
	DeferCleanup(func(ctx context.Context) { Eventually(ctx, lookUp(management, migration)).Should(beNotFound()) })
	create(ctx, management, migration)
	return migration
}

func (s *sandbox) migration(name string) func(context.Context) (*vmiMigration, error) {
	return fetch[vmiMigration](s, name)
}

func podsOfMigration(migration *vmiMigration) client.MatchingLabels {
	return client.MatchingLabels{kubevirtv1.MigrationJobLabel: string(migration.UID)}
}

func beInPhase[P ~string](phase P) types.GomegaMatcher { return HaveField("Status.Phase", phase) }

// launcher returns the one launcher of a VMI that has not migrated.
func (s *sandbox) launcher(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) *corev1.Pod {
	GinkgoHelper()
	launchers := must(s.pods(client.MatchingLabels{kubevirtv1.AppLabel: "virt-launcher", kubevirtv1.CreatedByLabel: string(vmi.UID)})(ctx))
	Expect(launchers).To(HaveLen(1))
	return &launchers[0]
}

func evictPod(ctx context.Context, pod *corev1.Pod) error {
	return management.SubResource("eviction").Create(ctx, pod, &policyv1.Eviction{})
}

// cordonHost cordons a host until the returned function is called or the spec ends.
func cordonHost(ctx context.Context, name string) (uncordon func(context.Context)) {
	GinkgoHelper()
	set := func(ctx context.Context, on bool) {
		host := must(reread(management, &corev1.Node{ObjectMeta: named("", name)})(ctx))
		edit(ctx, management, host, func(host *corev1.Node) { host.Spec.Unschedulable = on })
	}
	uncordon = func(ctx context.Context) { set(ctx, false) }
	DeferCleanup(uncordon)
	set(ctx, true)
	return uncordon
}

var _ = Describe("KubeVirt's migration", Label("contract"), func() {
	var s *sandbox
	secondHost := hosts.Name(hosts.ZoneA, 2)
	BeforeEach(func(ctx context.Context) { s = newSandbox(ctx) })

	It("is open to a VM while all its volumes are ReadWriteMany", func(ctx context.Context) {
		const migratable = kubevirtv1.VirtualMachineInstanceIsMigratable
		s.provision(ctx, s.blank("shared", storage.Replicated, "64Mi"), s.blank("single", storage.SingleWriter, "512Mi"))
		s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "shared")
		Eventually(ctx, s.vmi("vm")).Should(report(migratable, corev1.ConditionTrue))

		s.plug(ctx, "single")
		Eventually(ctx, s.vmi("vm")).Should(And(report(migratable, corev1.ConditionFalse, "single", "ReadWriteMany"),
			HaveField("Status.Conditions", ContainElement(HaveField("Reason", kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable)))))
		refused := &vmiMigration{ObjectMeta: named(s.namespace, "vm"), Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: "vm"}}
		Expect(management.Create(ctx, refused)).To(MatchError(ContainSubstring(kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable)))

		s.unplug(ctx, "single")
		Eventually(ctx, s.vmi("vm")).Should(report(migratable, corev1.ConditionTrue))
	})

	It("takes hot-plugged volumes along, and refuses volume requests while it copies", func(ctx context.Context) {
		useGates(ctx, virt.HotplugVolumes)
		s.provisionShared(ctx, "data")
		before := s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "data")
		release := sync.OnceFunc(theLab.Management.Platform.HoldMigration(s.key("vm")))
		migration := s.migrate(ctx, "vm", nil)
		DeferCleanup(release)
		Eventually(ctx, s.migration("vm")).Should(And(beInPhase(kubevirtv1.MigrationRunning), HaveField("Labels", HaveKeyWithValue(kubevirtv1.MigrationSelectorLabel, "vm"))))
		refusal := beRefused(http.StatusUnprocessableEntity, "migration is in progress")
		Expect(s.vms.RemoveVolume(ctx, "vm", removal("data"))).To(refusal)
		Expect(s.vms.AddVolume(ctx, "vm", addition("more", kubevirtv1.DiskBusSCSI))).To(refusal)

		release()
		Eventually(ctx, s.migration("vm")).Should(And(beInPhase(kubevirtv1.MigrationSucceeded),
			HaveField("Status.PhaseTransitionTimestamps", ContainElement(HaveField("Phase", kubevirtv1.MigrationScheduling)))))
		Eventually(ctx, s.vmi("vm")).Should(And(HaveField("Status.NodeName", Not(Equal(before.Status.NodeName))), haveReadyVolume("data")))
		after := must(s.vmi("vm")(ctx))
		Expect(after.UID).To(Equal(before.UID))
		Expect(after.Status.MigrationState).To(And(HaveField("MigrationUID", migration.UID), HaveField("Completed", true), HaveField("Failed", false),
			HaveField("SourceNode", before.Status.NodeName), HaveField("TargetNode", after.Status.NodeName)))
		Eventually(ctx, s.pods(attachmentPods)).Should(ConsistOf(HaveField("Spec.NodeName", after.Status.NodeName)))
		s.unplug(ctx, "data")
	})

	It("gives no target a volume that came later, and goes on once that is removed", func(ctx context.Context) {
		s.provisionShared(ctx, "late")
		uncordon := cordonHost(ctx, secondHost)
		s.boot(ctx, s.smallVM("vm"))
		migration := s.migrate(ctx, "vm", nil)
		Eventually(ctx, s.migration("vm")).Should(beInPhase(kubevirtv1.MigrationScheduling))
		s.plug(ctx, "late")
		uncordon(ctx)

		// A readiness gate keeps the Pod itself from being Ready before it has the guest.
		onlyTheLauncher := ConsistOf(report(corev1.ContainersReady, corev1.ConditionTrue))
		Eventually(ctx, s.pods(podsOfMigration(migration))).Should(onlyTheLauncher)
		Consistently(ctx, s.migration("vm")).WithTimeout(aWhile).Should(beInPhase(kubevirtv1.MigrationScheduling))
		Expect(s.pods(podsOfMigration(migration))(ctx)).To(onlyTheLauncher)
		Expect(s.vmi("vm")(ctx)).To(HaveField("Status.MigrationState", BeNil()))

		s.removeVolume(ctx, "vm", "late")
		Eventually(ctx, s.migration("vm")).Should(beInPhase(kubevirtv1.MigrationSucceeded))
	})

	It("of a VM with hot-plugged volumes is still Pending when it has a target, which the VMI's active Pods show", func(ctx context.Context) {
		s.provisionShared(ctx, "data")
		s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "data")
		Expect(s.vmi("vm")(ctx)).To(HaveField("Status.ActivePods", HaveLen(1)))
		s.migrate(ctx, "vm", toNowhere)
		Eventually(ctx, s.vmi("vm")).Should(HaveField("Status.ActivePods", HaveLen(2)))
		Expect(s.migration("vm")(ctx)).To(beInPhase(kubevirtv1.MigrationPending))
	})

	It("stays Pending, without a target, while two others leave the host", func(ctx context.Context) {
		uncordon := cordonHost(ctx, secondHost)
		names := []string{"first", "second", "third"}
		for _, name := range names {
			s.submit(ctx, s.smallVM(name))
		}
		for _, name := range names {
			s.awaitRunning(ctx, name)
		}
		uncordon(ctx)
		first := s.migrate(ctx, "first", toNowhere)
		s.migrate(ctx, "second", toNowhere)
		for _, name := range names[:2] {
			Eventually(ctx, s.migration(name)).Should(beInPhase(kubevirtv1.MigrationScheduling))
		}
		third := s.migrate(ctx, "third", nil)
		Eventually(ctx, s.migration("third")).Should(beInPhase(kubevirtv1.MigrationPending))
		Consistently(ctx, s.pods(podsOfMigration(third))).WithTimeout(aWhile).Should(BeEmpty())

		Expect(management.Delete(ctx, first)).To(Succeed())
		Eventually(ctx, s.migration("third")).Should(beInPhase(kubevirtv1.MigrationSucceeded))
	})
})

var _ = Describe("KubeVirt answers an eviction", Label("contract"), func() {
	var s *sandbox
	boot := func(ctx context.Context, strategy kubevirtv1.EvictionStrategy, changes ...func(*kubevirtv1.VirtualMachineSpec)) *kubevirtv1.VirtualMachineInstance {
		GinkgoHelper()
		s = newSandbox(ctx)
		vm := s.smallVM("vm")
		vm.Spec.Template.Spec.EvictionStrategy = &strategy
		for _, change := range changes {
			change(&vm.Spec)
		}
		vmi := s.boot(ctx, vm)
		Eventually(ctx, s.vmi("vm")).Should(HaveField("Status.Conditions", ContainElement(HaveField("Type", kubevirtv1.VirtualMachineInstanceIsMigratable))))
		return vmi
	}
	beOff := func(vmi *kubevirtv1.VirtualMachineInstance) types.GomegaMatcher {
		return And(HaveField("UID", vmi.UID), HaveField("Status.NodeName", Not(Equal(vmi.Status.NodeName))), HaveField("Status.EvacuationNodeName", BeEmpty()))
	}

	It("under the strategy External by marking the VMI until somebody migrates it, and keeps its attachment Pod", func(ctx context.Context) {
		vmi := boot(ctx, kubevirtv1.EvictionStrategyExternal)
		s.provisionShared(ctx, "data")
		s.plug(ctx, "data")
		Expect(evictPod(ctx, &must(s.pods(attachmentPods)(ctx))[0])).To(beRefused(http.StatusTooManyRequests, "cannot evict hotplug pod"))
		Expect(evictPod(ctx, s.launcher(ctx, vmi))).To(beRefused(http.StatusTooManyRequests, "triggered evacuation"))
		Expect(s.vmi("vm")(ctx)).To(HaveField("Status.EvacuationNodeName", vmi.Status.NodeName))
		Consistently(ctx, func() []vmiMigration {
			return listIn[kubevirtv1.VirtualMachineInstanceMigrationList](ctx, management, s.namespace).Items
		}).WithTimeout(aWhile).Should(BeEmpty())

		s.migrate(ctx, "vm", nil)
		Eventually(ctx, s.vmi("vm")).Should(beOff(vmi))
	})

	It("under the strategy LiveMigrate by migrating", func(ctx context.Context) {
		vmi := boot(ctx, kubevirtv1.EvictionStrategyLiveMigrate)
		Expect(evictPod(ctx, s.launcher(ctx, vmi))).To(beRefused(http.StatusTooManyRequests, "triggered evacuation"))
		Eventually(ctx, s.vmi("vm")).Should(beOff(vmi))
	})

	It("of a bridged VM under the strategy LiveMigrate by refusing, and marks nothing", func(ctx context.Context) {
		vmi := boot(ctx, kubevirtv1.EvictionStrategyLiveMigrate, onBridge)
		Expect(evictPod(ctx, s.launcher(ctx, vmi))).To(beRefused(http.StatusTooManyRequests, "not live-migratable"))
		Expect(s.vmi("vm")(ctx)).To(And(HaveField("Status.EvacuationNodeName", BeEmpty()),
			HaveField("Status.Conditions", ContainElement(HaveField("Reason", kubevirtv1.VirtualMachineInstanceReasonInterfaceNotMigratable)))))
	})

	It("under the strategy None by letting the VMI end", func(ctx context.Context) {
		vmi := boot(ctx, kubevirtv1.EvictionStrategyNone)
		Expect(evictPod(ctx, s.launcher(ctx, vmi))).To(Succeed())
		s.awaitSuccessor(ctx, vmi)
	})
})
