package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var _ = Describe("Classes that do not list their zones", Label("classes"), Ordered, ContinueOnFailure, func() {
	var cluster *lab.Cluster
	shared := func(class string) lab.Worker {
		return lab.Worker{Classes: []string{class}, VM: func(vm *kubevirtv1.VirtualMachineSpec) {
			vm.DataVolumeTemplates[0].Spec.Storage.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
			vm.DataVolumeTemplates[0].Spec.Storage.VolumeMode = new(corev1.PersistentVolumeBlock)
		}}
	}

	BeforeAll(func(ctx context.Context) {
		for _, class := range storage.Untidy() {
			create(ctx, management, class)
		}
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "reach"})
		for name, worker := range map[string]lab.Worker{
			"pool":      on(storage.PoolInZoneB),
			"zone-id":   on(storage.ByZoneID),
			"adapter":   on(storage.ByAdapter),
			"no-pool":   {Classes: []string{storage.PoolInZoneB}, FailureDomain: hosts.ZoneA},
			"rwx-early": shared(storage.SingleWriter),
			"rwx-late":  shared(storage.NodeLocal),
		} {
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
	})

	DescribeTable("give a machine the labels that its hosts bear out",
		func(ctx context.Context, name, region, zone string) {
			expectPlacement(must(cluster.AwaitMachine(ctx, name)), region, zone)
		},
		Entry("by a pool", "pool", "", hosts.ZoneB),
		Entry("by a zone's second name", "zone-id", hosts.Region, hosts.ZoneA),
		Entry("by an adapter that two zones have", "adapter", hosts.Region, ""),
	)

	It("refuse a failure domain without a pool", func(ctx context.Context) {
		Eventually(ctx, kubevirtMachine(cluster, "no-pool")).Should(
			haveCondition(infrav1.TopologyResolvedCondition, metav1.ConditionFalse, topology.ReasonConflict, storage.PoolInZoneB, hosts.ZoneA))
	})

	It("show a provisioner's refusal of ReadWriteMany on the machine", func(ctx context.Context) {
		for _, name := range []string{"rwx-early", "rwx-late"} {
			Eventually(ctx, kubevirtMachine(cluster, name)).Should(
				haveCondition(infrav1.VMProvisionedCondition, metav1.ConditionFalse, infrav1.ReasonDVPending, "ReadWriteMany is not supported"))
		}
	})

	It("reach the tenant in their zones, or are withheld", func(ctx context.Context) {
		Eventually(ctx, classesOf(cluster)).Should(And(
			HaveKeyWithValue(storage.PoolInZoneB, allowZones(hosts.ZoneB)),
			HaveKeyWithValue(storage.ByZoneID, allowZones(hosts.ZoneA)),
			HaveKeyWithValue(storage.ByAdapter, allowZones(hosts.ZoneB)),
		))
		Eventually(ctx, cluster.Bridge).Should(HaveField("Status.Withheld", ContainElements(
			And(HaveField("InfraClass", storage.PoolPerRack), HaveField("Reason", string(infrav1.ReachUnknown))),
			And(HaveField("InfraClass", storage.WithoutModes), HaveField("Reason", classes.NoModes)),
		)))
	})

	It("count part of a zone only while its workers are held there", func(ctx context.Context) {
		Expect(cluster.AddMachine(ctx, "held", lab.Worker{Classes: []string{storage.ByAdapter}, FailureDomain: hosts.ZoneC})).To(Succeed())
		Eventually(ctx, classesOf(cluster)).Should(HaveKeyWithValue(storage.ByAdapter, allowZones(hosts.ZoneB, hosts.ZoneC)))
		Expect(must(cluster.AwaitMachine(ctx, "held")).Host.Name).To(Equal(hosts.Name(hosts.ZoneC, 1)))

		Expect(cluster.AddMachine(ctx, "free", lab.Worker{FailureDomain: hosts.ZoneC})).To(Succeed())
		Eventually(ctx, classesOf(cluster)).Should(HaveKeyWithValue(storage.ByAdapter, allowZones(hosts.ZoneB)))
	})
})
