package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

func onBridge(vm *kubevirtv1.VirtualMachineSpec) {
	vm.Template.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
}

// awaitSuccessor waits until a running VMI has replaced the given one.
func (s *sandbox) awaitSuccessor(ctx context.Context, old *kubevirtv1.VirtualMachineInstance) {
	GinkgoHelper()
	Eventually(ctx, s.vmi(old.Name)).Should(HaveField("UID", Not(Equal(old.UID))))
	s.awaitRunning(ctx, old.Name)
}

var _ = Describe("KubeVirt", Label("contract"), func() {
	var s *sandbox
	BeforeEach(func(ctx context.Context) { s = newSandbox(ctx) })

	It("gives the template's labels and node affinity to the VMI and its launcher", func(ctx context.Context) {
		host := hosts.Name(hosts.ZoneA, 2)
		required := corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{host}}
		vm := s.smallVM("vm")
		vm.Labels, vm.Spec.Template.ObjectMeta.Labels = map[string]string{"of": "vm"}, map[string]string{"of": "template"}
		vm.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{required}}},
			},
		}}
		vmi := s.boot(ctx, vm)
		labelled := HaveField("Labels", HaveKeyWithValue("of", "template"))
		Expect(vmi).To(And(labelled, HaveField("Status.NodeName", host)))
		Expect(s.launcher(ctx, vmi)).To(And(labelled, HaveField("Spec.NodeSelector", HaveKeyWithValue(zoneKey, hosts.ZoneA)),
			HaveField("Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms",
				HaveEach(HaveField("MatchExpressions", ContainElement(required))))))
	})

	DescribeTable("restarts a bridged guest", func(ctx context.Context, pinned string) {
		mac := func() string {
			GinkgoHelper()
			Eventually(ctx, s.vmi("vm")).Should(HaveField("Status.Interfaces", ConsistOf(HaveField("MAC", Not(BeEmpty())))))
			return must(s.vmi("vm")(ctx)).Status.Interfaces[0].MAC
		}
		vm := s.smallVM("vm")
		onBridge(&vm.Spec)
		vm.Spec.Template.Spec.Domain.Devices.Interfaces[0].MacAddress = pinned
		first, before := s.boot(ctx, vm), mac()
		Eventually(ctx, func() error { return s.vms.Restart(ctx, "vm", &kubevirtv1.RestartOptions{}) }).Should(Succeed())
		s.awaitSuccessor(ctx, first)
		if pinned == "" {
			Expect(mac()).NotTo(Equal(before))
		} else {
			Expect([]string{before, mac()}).To(HaveEach(pinned))
		}
	},
		Entry("with a new MAC", ""),
		Entry("with the MAC that is pinned", "02:00:00:be:47:01"),
	)

	It("replaces a deleted VMI under the run strategy Always", func(ctx context.Context) {
		vmi := s.boot(ctx, s.smallVM("vm"))
		Expect(management.Delete(ctx, vmi)).To(Succeed())
		s.awaitSuccessor(ctx, vmi)
	})

	DescribeTable("after a crash", func(ctx context.Context, strategy kubevirtv1.VirtualMachineRunStrategy, replaced bool) {
		vm := s.smallVM("vm")
		vm.Spec.RunStrategy = &strategy
		vmi := s.boot(ctx, vm)
		Expect(theLab.Management.Platform.Crash(ctx, s.key("vm"))).To(Succeed())
		if replaced {
			s.awaitSuccessor(ctx, vmi)
			return
		}
		Eventually(ctx, s.vm("vm")).Should(HaveField("Status.PrintableStatus", kubevirtv1.VirtualMachineStatusStopped))
		Expect(s.vmi("vm")(ctx)).To(And(HaveField("UID", vmi.UID), beInPhase(kubevirtv1.Failed)))
		// That tells the host's word from virt-controller's guess.
		Expect(s.vmi("vm")(ctx)).To(HaveField("Status.Conditions", Not(ContainElement(HaveField("Reason", kubevirtv1.PodNotExistsReason)))))
	},
		Entry("starts another VMI under the run strategy Always", kubevirtv1.RunStrategyAlways, true),
		Entry("starts another VMI under the run strategy RerunOnFailure", kubevirtv1.RunStrategyRerunOnFailure, true),
		Entry("keeps the failed VMI, and its launcher, under the run strategy Once", kubevirtv1.RunStrategyOnce, false),
	)
})
