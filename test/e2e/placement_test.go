package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var _ = Describe("A machine's placement", Label("topology"), Ordered, ContinueOnFailure, func() {
	const late = storagev1.VolumeBindingWaitForFirstConsumer
	var cluster *lab.Cluster

	// All are made at once, so that their waits overlap.
	workers := map[string]lab.Worker{
		"single-zone":          on(storage.ZoneB),
		"multi-zone":           on(storage.MultiZone),
		"multi-zone-immediate": on(storage.MultiZoneImmediate),
		"two-disks":            on(storage.MultiZone, storage.ZoneA),
		"failure-domain":       {Classes: []string{storage.MultiZone}, FailureDomain: hosts.ZoneB},
		"selector":             {Classes: []string{storage.MultiZone}, VM: selecting(zoneKey, hosts.ZoneA)},
		"default-class":        on(""),
		"node-local":           on(storage.NodeLocal),
		"container-disk":       {},
		"clash":                on(storage.ZoneA, storage.ZoneC),
		"narrowed-immediate":   {Classes: []string{storage.MultiZoneImmediate}, FailureDomain: hosts.ZoneB},
		"missing-class":        on("arrives-late"),
		"no-host":              on("no-host"),
		"unschedulable":        {VM: selecting("example.com/gpu", "true")},
		"bad-image": {Classes: []string{storage.Replicated}, VM: func(vm *kubevirtv1.VirtualMachineSpec) {
			vm.DataVolumeTemplates[0].Spec.Source = &cdiv1.DataVolumeSource{HTTP: &cdiv1.DataVolumeSourceHTTP{URL: "http://" + cdi.BadHost + "/image"}}
		}},
	}

	BeforeAll(func(ctx context.Context) {
		create(ctx, management, storage.CephClass("no-host", late, "zone-z"))
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "placement"})
		for name, worker := range workers {
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
	})

	DescribeTable("is labelled as far as it is certain",
		func(ctx context.Context, name, region, zone string) {
			expectPlacement(must(cluster.AwaitMachine(ctx, name)), region, zone)
		},
		Entry("with the zone of a single-zone class", "single-zone", hosts.Region, hosts.ZoneB),
		Entry("with only the region of a multi-zone class that binds late", "multi-zone", hosts.Region, ""),
		Entry("with only the region of a multi-zone class that binds at once", "multi-zone-immediate", hosts.Region, ""),
		Entry("with the zone that two disks share", "two-disks", hosts.Region, hosts.ZoneA),
		Entry("with the zone of its failure domain", "failure-domain", hosts.Region, hosts.ZoneB),
		Entry("with the zone of its own selector", "selector", hosts.Region, hosts.ZoneA),
		Entry("not at all on the unconstrained default class", "default-class", "", ""),
		Entry("not at all on a node-local class", "node-local", "", ""),
		Entry("not at all on a container disk", "container-disk", "", ""),
	)

	It("keeps a VM on a multi-zone class within the class's zones", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "multi-zone"))
		Expect(m.Host.Labels[zoneKey]).To(BeElementOf(hosts.ZoneA, hosts.ZoneB))
		Expect(m.VMI.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms).To(HaveEach(
			HaveField("MatchExpressions", ContainElement(corev1.NodeSelectorRequirement{
				Key: zoneKey, Operator: corev1.NodeSelectorOpIn, Values: []string{hosts.ZoneA, hosts.ZoneB},
			}))))
	})

	DescribeTable("makes no VM and says why",
		func(ctx context.Context, name, reason string, words []string) {
			Eventually(ctx, kubevirtMachine(cluster, name)).Should(haveCondition(infrav1.TopologyResolvedCondition, metav1.ConditionFalse, reason, words...))
			machine := &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: name}}
			Eventually(ctx, reread(management, machine)).Should(haveCondition(clusterv1.MachineInfrastructureReadyCondition, metav1.ConditionFalse, reason))
			Expect(must(cluster.Machine(ctx, name)).VM).To(BeNil())
		},
		Entry("when two disks share no zone", "clash", topology.ReasonConflict, []string{"disk-0", "disk-1", storage.ZoneA, storage.ZoneC}),
		Entry("when the provisioner could pick another zone than the failure domain", "narrowed-immediate",
			topology.ReasonImmediateBinding, []string{storage.MultiZoneImmediate}),
		Entry("while its class is missing", "missing-class", topology.ReasonClassNotFound, []string{"arrives-late"}),
	)

	It("goes ahead when the missing class appears, and keeps its zone when that class is made anew elsewhere", func(ctx context.Context) {
		class := storage.CephClass("arrives-late", late, hosts.ZoneC)
		create(ctx, management, class)
		expectPlacement(must(cluster.AwaitMachine(ctx, "missing-class")), hosts.Region, hosts.ZoneC)

		Expect(management.Delete(ctx, class)).To(Succeed())
		create(ctx, management, storage.CephClass(class.Name, late, hosts.ZoneA))
		Expect(theLab.Berth.Restart(ctx)).To(Succeed())

		Expect(cluster.AddMachine(ctx, "newcomer", on(class.Name))).To(Succeed())
		expectPlacement(must(cluster.AwaitMachine(ctx, "newcomer")), hosts.Region, hosts.ZoneA)
		expectPlacement(must(cluster.AwaitMachine(ctx, "missing-class")), hosts.Region, hosts.ZoneC)
	})

	DescribeTable("explains a VM that cannot start",
		func(ctx context.Context, name, condition, reason, word string) {
			Eventually(ctx, kubevirtMachine(cluster, name)).Should(haveCondition(condition, metav1.ConditionFalse, reason, word))
		},
		Entry("because no host is in its zone", "no-host", infrav1.TopologyResolvedCondition, infrav1.ReasonNoMatchingHost, "zone-z"),
		Entry("in the scheduler's words", "unschedulable", infrav1.VMProvisionedCondition, infrav1.ReasonUnschedulable, "node affinity/selector"),
		Entry("in the importer's words", "bad-image", infrav1.VMProvisionedCondition, infrav1.ReasonDVFailed, cdi.BadHost),
	)

	It("offers the zones of a new deployment as failure domains, but not for a hosted control plane", func(ctx context.Context) {
		Expect(cluster.AddDeployment(ctx, "empty", 0, on(storage.MultiZone))).To(Succeed())
		Eventually(ctx, cluster.Object).Should(HaveField("Status.FailureDomains", Equal([]clusterv1.FailureDomain{
			{Name: hosts.ZoneA, ControlPlane: new(false)},
			{Name: hosts.ZoneB, ControlPlane: new(false)},
		})))
	})
})
