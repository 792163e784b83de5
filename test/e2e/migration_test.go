package e2e_test

import (
	"context"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var _ = Describe("On the local infra cluster,", Label("migration"), Ordered, ContinueOnFailure, func() {
	cluster := sharedCluster(func(ctx context.Context) *lab.Cluster {
		return hostedCluster(ctx, lab.ClusterSpec{Name: "drain-local"})
	})
	Describe("a migration that an operator starts", func() { anOperatorsMigration(cluster) })
	Describe("a drained host", func() { aDrainedHost(cluster) })
})

var _ = Describe("On an external infra cluster,", Label("migration"), Ordered, ContinueOnFailure, func() {
	cluster := sharedCluster(func(ctx context.Context) *lab.Cluster {
		return externalCluster(ctx, "drain-external")
	})
	Describe("a drained host", func() { aDrainedHost(cluster) })
})

// sharedCluster gives the specs of an ordered container one cluster, with the CSI driver.
func sharedCluster(newCluster func(context.Context) *lab.Cluster) func() *lab.Cluster {
	var cluster *lab.Cluster
	BeforeAll(func(ctx context.Context) {
		cluster = newCluster(ctx)
		Expect(cluster.StartDriver(ctx)).To(Succeed())
	})
	return func() *lab.Cluster { return cluster }
}

func anOperatorsMigration(shared func() *lab.Cluster) {
	var cluster *lab.Cluster

	BeforeAll(func(ctx context.Context) {
		cluster = shared()
		// Its container disk would follow it anywhere, so only Berth's affinity holds it.
		Expect(cluster.AddMachine(ctx, "labelled", lab.Worker{FailureDomain: hosts.ZoneA, VM: lab.OnVLAN})).To(Succeed())
		Expect(cluster.AddMachine(ctx, "unlabelled", lab.Worker{Classes: []string{storage.MultiZone}, VM: lab.OnVLAN})).To(Succeed())
	})

	DescribeTable("waits for a host rather than leave", func(ctx context.Context, name, region, zone string) {
		was := must(cluster.AwaitMachine(ctx, name))
		setCordon := func(ctx context.Context, on bool) {
			for _, host := range []string{hosts.Name(hosts.ZoneA, 1), hosts.Name(hosts.ZoneA, 2), hosts.Name(hosts.ZoneB, 1), hosts.Name(hosts.ZoneB, 2)} {
				node := must(reread(management, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: host}})(ctx))
				edit(ctx, management, node, func(node *corev1.Node) { node.Spec.Unschedulable = on })
			}
		}
		setCordon(ctx, true)
		DeferCleanup(setCordon, false)

		phase := migrate(ctx, cluster, name)
		Eventually(ctx, func() ([]corev1.Pod, error) {
			var targets corev1.PodList
			err := management.List(ctx, &targets, client.InNamespace(cluster.InfraNamespace),
				client.HasLabels{kubevirtv1.MigrationJobLabel}, client.MatchingLabels{kubevirtv1.VirtualMachineLabel: name})
			return targets.Items, err
		}).Should(ConsistOf(HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring("node affinity"))))))
		setCordon(ctx, false)

		Eventually(ctx, phase).Should(Equal(kubevirtv1.MigrationSucceeded))
		Eventually(ctx, kubevirtMachine(cluster, name)).Should(HaveField("Status.LastMigration", HaveValue(HaveField("Phase", infrav1.MigrationSucceeded))))
		m := must(cluster.AwaitMachine(ctx, name))
		Expect(m.KubevirtMachine.Status.Host).To(And(Equal(m.Host.Name), Not(Equal(was.Host.Name))))
		Expect(m.Host.Labels[zoneKey]).To(BeElementOf(hosts.ZoneA, hosts.ZoneB))
		expectPlacement(m, region, zone)
	},
		Entry("a labelled machine's zone", "labelled", "", hosts.ZoneA),
		Entry("the zones of an unlabelled machine's class", "unlabelled", hosts.Region, ""),
	)

	It("makes an attach and a detach wait, and then succeed", func(ctx context.Context) {
		const name = "labelled"
		tenant := must(cluster.AwaitTenant(ctx)).Client
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		leaving := must(cluster.AddVolume(ctx, "leaving", "", name))
		release := sync.OnceFunc(cluster.Infra.Platform.HoldMigration(client.ObjectKey{Namespace: cluster.InfraNamespace, Name: name}))
		DeferCleanup(release)
		phase := migrate(ctx, cluster, name)
		Eventually(ctx, phase).Should(Equal(kubevirtv1.MigrationRunning))

		Expect(tenant.Delete(ctx, leaving.Pod)).To(Succeed())
		Expect(tenant.Create(ctx, lab.Claim("coming", ""))).To(Succeed())
		Expect(tenant.Create(ctx, lab.Pod("coming", name))).To(Succeed())
		Eventually(ctx, cluster.Volume).WithArguments("coming").Should(HaveField("DataVolume", Not(BeNil())))
		coming := must(cluster.Volume(ctx, "coming"))
		// The attacher adds its finalizer just before it calls the driver.
		Eventually(ctx, attachmentsOf(tenant, coming)).Should(ConsistOf(And(HaveField("Finalizers", Not(BeEmpty())), HaveField("Status.Attached", false))))
		Eventually(ctx, attachmentsOf(tenant, leaving)).Should(ConsistOf(HaveField("DeletionTimestamp", Not(BeNil()))))
		Consistently(ctx, instanceOf(cluster, name)).WithTimeout(time.Second).Should(And(
			haveReadyVolume(leaving.DataVolume.Name), Not(haveReadyVolume(coming.DataVolume.Name))))

		release()
		Eventually(ctx, phase).Should(Equal(kubevirtv1.MigrationSucceeded))
		must(cluster.AwaitVolume(ctx, "coming"))
		Eventually(ctx, attachmentsOf(tenant, leaving)).Should(BeEmpty())
		Expect(instanceOf(cluster, name)(ctx)).To(And(haveReadyVolume(coming.DataVolume.Name), Not(haveReadyVolume(leaving.DataVolume.Name))))
	})

	It("is blocked by a tenant's single-writer claim, which the machine names until it is detached", func(ctx context.Context) {
		volume := must(cluster.AddVolume(ctx, "ledger", storage.SingleWriter, "unlabelled"))
		Eventually(ctx, kubevirtMachine(cluster, "unlabelled")).Should(haveCondition(infrav1.VMLiveMigratableCondition, metav1.ConditionFalse,
			kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable, "tenant claim default/ledger", volume.DataVolume.Name, "class "+storage.SingleWriter))

		Expect(must(cluster.Tenant(ctx)).Client.Delete(ctx, volume.Pod)).To(Succeed())
		Eventually(ctx, kubevirtMachine(cluster, "unlabelled")).Should(haveCondition(infrav1.VMLiveMigratableCondition, metav1.ConditionTrue, infrav1.ReasonMigratable))
	})
}
