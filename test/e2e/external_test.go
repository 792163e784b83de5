package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var _ = Describe("An external infra cluster", Ordered, ContinueOnFailure, func() {
	var trusted, limited *lab.Cluster

	BeforeAll(func(ctx context.Context) {
		trusted = externalCluster(ctx, "trusted")
		limited = capkExternalCluster(ctx, "limited")
		Expect(trusted.AddMachine(ctx, "worker", on(storage.ZoneB))).To(Succeed())
		Expect(limited.AddMachine(ctx, "worker", on(storage.ZoneB))).To(Succeed())
	})

	It("runs labelled machines in the credential's namespace", Label("topology"), func(ctx context.Context) {
		m := must(trusted.AwaitMachine(ctx, "worker"))
		expectPlacement(m, hosts.Region, hosts.ZoneB)
		Expect(theLab.Management.KubeVirt.KubevirtV1().VirtualMachines("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=worker"})).
			To(HaveField("Items", BeEmpty()))
	})

	It("runs unlabelled machines through CAPK's credential, and names the missing permission", Label("topology"), func(ctx context.Context) {
		m := must(limited.AwaitMachine(ctx, "worker"))
		expectPlacement(m, "", "")
		Expect(m.Host.Labels).To(HaveKeyWithValue(zoneKey, hosts.ZoneB), "the volume binder still places it")
		Expect(m.KubevirtMachine).To(haveCondition(infrav1.TopologyResolvedCondition, metav1.ConditionFalse, infrav1.ReasonPermissionDenied, "storageclasses"))
	})

	It("falls back to the default class and its alias through CAPK's credential", Label("classes"), func(ctx context.Context) {
		Eventually(ctx, classesOf(limited)).Should(And(HaveLen(2), HaveKeyWithValue(storage.Replicated, beDefault()), HaveKey("kubevirt")))
		Eventually(ctx, limited.Bridge).Should(HaveField("Status.Classes", HaveEach(HaveField("Fallback", true))))
	})

	It("costs no machine, label or class while it is away", Label("topology", "classes"), func(ctx context.Context) {
		before := must(trusted.AwaitMachine(ctx, "worker"))
		Eventually(ctx, classesOf(trusted)).Should(HaveKey(storage.ZoneB))
		classes := must(classesOf(trusted)(ctx))
		unreachable := haveCondition(infrav1.InfraReachableCondition, metav1.ConditionFalse, infrav1.ReasonUnreachable)

		// A manager that starts during the outage has nothing cached, which is the harder case.
		external().Kill()
		DeferCleanup(external().Start)
		Expect(theLab.Berth.Restart(ctx)).To(Succeed())

		Eventually(ctx, kubevirtMachine(trusted, "worker")).Should(unreachable)
		Eventually(ctx, trusted.Bridge).Should(unreachable)
		Expect(kubevirtMachine(trusted, "worker")(ctx)).To(HaveField("Status.Conditions", ContainElement(And(
			HaveField("Type", clusterv1.ReadyCondition), HaveField("Status", metav1.ConditionTrue)))))
		Expect(classesOf(trusted)(ctx)).To(Equal(classes))

		Expect(external().Start()).To(Succeed())
		Eventually(ctx, kubevirtMachine(trusted, "worker")).Should(haveCondition(infrav1.InfraReachableCondition, metav1.ConditionTrue, infrav1.ReasonConnected))
		after := must(trusted.AwaitMachine(ctx, "worker"))
		Expect(after.VMI.UID).To(Equal(before.VMI.UID))
		expectPlacement(after, hosts.Region, hosts.ZoneB)
	})

	It("is cleaned up through CAPK's credential", Label("topology"), func(ctx context.Context) {
		m := must(limited.AwaitMachine(ctx, "worker"))
		Expect(limited.Delete(ctx)).To(Succeed())
		expectNothingLeft(ctx, limited, m)
	})
})
