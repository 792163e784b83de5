package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// aDrainedHost has one drain meet a machine of each sort, so that their waits overlap.
func aDrainedHost(shared func() *lab.Cluster) {
	var (
		cluster  *lab.Cluster
		tenant   client.Client
		before   map[string]lab.Machine
		scratch  lab.Machine
		volume   lab.Volume
		guarded  *corev1.Pod
		budget   *policyv1.PodDisruptionBudget
		finished <-chan error
	)
	impatient := onFirstHost(lab.OnVLAN, storage.ZoneA)
	impatient.Machine = func(m *infrav1.KubevirtMachineSpec) { m.Evacuation.MigrationTimeoutSeconds = new(int32(2)) }
	// Unlike Always, this strategy takes KubeVirt's restart call.
	rerunOnFailure := func(vm *kubevirtv1.VirtualMachineSpec) {
		lab.OnVLAN(vm)
		vm.RunStrategy = new(kubevirtv1.RunStrategyRerunOnFailure)
	}
	workers := map[string]lab.Worker{
		"live":     onFirstHost(masquerade, storage.ZoneA),
		"handmade": onFirstHost(lab.OnVLAN, storage.Replicated),
		"failing":  onFirstHost(rerunOnFailure, storage.ZoneA),
		"slow":     impatient,
		"bridged":  onFirstHost(nil, storage.ZoneA),
		"local":    onFirstHost(lab.OnVLAN, storage.NodeLocal),
	}
	evacuated := func(ctx context.Context, name, reason string, words ...string) lab.Machine {
		GinkgoHelper()
		Eventually(ctx, kubevirtMachine(cluster, name)).Should(haveCondition(infrav1.EvacuatedCondition, metav1.ConditionTrue, reason, words...))
		Eventually(ctx, kubevirtMachine(cluster, name)).Should(HaveField("Status.Host", Not(BeElementOf("", firstHost))))
		return must(cluster.AwaitMachine(ctx, name))
	}

	BeforeAll(func(ctx context.Context) {
		cluster, before = shared(), map[string]lab.Machine{}
		tenant = must(cluster.AwaitTenant(ctx)).Client
		edit(ctx, management, must(cluster.KubevirtCluster(ctx)), func(c *infrav1.KubevirtCluster) {
			c.Spec.Evacuation.MaxUnavailable = new(int32(len(workers)))
		})
		for name, worker := range workers {
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
		Expect(cluster.AddDeployment(ctx, "scratch", 1, onFirstHost(nil))).To(Succeed())
		create(ctx, management, &clusterv1.MachineHealthCheck{
			ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "scratch"},
			Spec:       clusterv1.MachineHealthCheckSpec{ClusterName: cluster.Name, Selector: metav1.LabelSelector{MatchLabels: lab.InDeployment("scratch")}},
		})
		for name := range workers {
			before[name] = must(cluster.AwaitMachine(ctx, name))
			Expect(before[name].Host.Name).To(Equal(firstHost), name)
		}
		scratch = must(cluster.AwaitMachines(ctx, 1, lab.InDeployment("scratch")))[0]

		guarded = runPod(ctx, tenant, podOn("bridged", "guarded"))
		budget = &policyv1.PodDisruptionBudget{
			ObjectMeta: metav1.ObjectMeta{Namespace: guarded.Namespace, Name: "quorum"},
			Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: guarded.Labels}, MinAvailable: new(intstr.FromInt32(1))},
		}
		Expect(tenant.Create(ctx, budget)).To(Succeed())
		Eventually(ctx, reread(tenant, budget)).Should(HaveField("Status.CurrentHealthy", BeEquivalentTo(1)))
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		volume = must(cluster.AddVolume(ctx, "database", "", "live"))
		plugByHand(ctx, cluster, "handmade", storage.ZoneA)

		DeferCleanup(cluster.Infra.Simulator().FailMigration(client.ObjectKeyFromObject(before["failing"].VM), "the target ran out of memory"))
		DeferCleanup(cluster.Infra.Platform.HoldMigration(client.ObjectKeyFromObject(before["slow"].VM)))
		finished = startDrain(cluster, firstHost)
	})

	It("has its VM migrated within its zone, with no gap in readiness, and the addresses follow", func(ctx context.Context) {
		was, m := before["live"], evacuated(ctx, "live", infrav1.ReasonMigrated)
		Expect(m.VMI.UID).To(Equal(was.VMI.UID))
		expectPlacement(m, hosts.Region, hosts.ZoneA)
		Expect(m.KubevirtMachine.Status.LastMigration).To(And(
			HaveField("Phase", infrav1.MigrationSucceeded), HaveField("SourceHost", firstHost), HaveField("TargetHost", m.Host.Name)))
		Expect(conditions.Get(m.KubevirtMachine, clusterv1.ReadyCondition)).To(Equal(conditions.Get(was.KubevirtMachine, clusterv1.ReadyCondition)))
		Eventually(ctx, func(g Gomega) {
			m := must(cluster.Machine(ctx, "live"))
			g.Expect(m.Status.Addresses).To(And(
				ContainElement(HaveField("Address", m.VMI.Status.Interfaces[0].IP)),
				Not(ContainElement(HaveField("Address", was.VMI.Status.Interfaces[0].IP)))))
		}).Should(Succeed())
	})

	It("keeps the migrated VM's bridged volume attached, and its Pod running", func(ctx context.Context) {
		Expect(evacuated(ctx, "live", infrav1.ReasonMigrated).VMI).To(haveReadyVolume(volume.DataVolume.Name))
		Expect(reread(tenant, volume.Pod)(ctx)).To(HaveField("ResourceVersion", volume.Pod.ResourceVersion))
		Expect(attachmentsOf(tenant, volume)(ctx)).To(ConsistOf(And(HaveField("Status.Attached", true), HaveField("DeletionTimestamp", BeNil()))))
	})

	It("reports a hand-made volume that reaches less far than its VM, and migrates within its reach", func(ctx context.Context) {
		m := evacuated(ctx, "handmade", infrav1.ReasonMigrated)
		Expect(m.KubevirtMachine).To(haveCondition(infrav1.VolumesFollowVMCondition, metav1.ConditionFalse, infrav1.ReasonVolumeConfined, "by-hand", storage.ZoneA))
		Expect(migrationsOf(ctx, cluster, m.Name)).To(ConsistOf(HaveField("Spec.AddedNodeSelector", HaveKeyWithValue(zoneKey, hosts.ZoneA))))
		Expect(m.Host.Labels).To(HaveKeyWithValue(zoneKey, hosts.ZoneA))
		Expect(m.VMI).To(haveReadyVolume("by-hand"))
	})

	It("has its VM restarted when the migration fails or times out", func(ctx context.Context) {
		for name, cause := range map[string]string{"failing": "the target ran out of memory", "slow": "within 2s"} {
			m := evacuated(ctx, name, infrav1.ReasonRestarted, cause)
			Expect(m.VMI.UID).NotTo(Equal(before[name].VMI.UID))
			Expect(m.Node.Spec.Unschedulable).To(BeFalse())
			expectPlacement(m, hosts.Region, hosts.ZoneA)
		}
	})

	It("has a VM on a container disk replaced by Cluster API", func(ctx context.Context) {
		Eventually(ctx, lookUp(management, scratch.Machine)).Should(beNotFound())
		Expect(must(cluster.AwaitMachines(ctx, 1, lab.InDeployment("scratch")))[0].Host.Name).NotTo(Equal(firstHost))
	})

	It("waits for a disruption budget before a restart, also across a kill of the manager", func(ctx context.Context) {
		Eventually(ctx, kubevirtMachine(cluster, "bridged")).Should(And(
			haveCondition(infrav1.VMLiveMigratableCondition, metav1.ConditionFalse, kubevirtv1.VirtualMachineInstanceReasonInterfaceNotMigratable),
			haveCondition(infrav1.EvacuatedCondition, metav1.ConditionFalse, infrav1.ReasonDraining, "default/guarded", "budget quorum")))
		theLab.Berth.Kill()
		m := must(cluster.Machine(ctx, "bridged"))
		Expect(tenant.Delete(ctx, budget)).To(Succeed())
		Expect(theLab.Berth.Start(ctx)).To(Succeed())
		Expect(m.Node.Spec.Unschedulable).To(BeTrue())
		Expect(m.VMI.UID).To(Equal(before["bridged"].VMI.UID))

		m = evacuated(ctx, "bridged", infrav1.ReasonRestarted)
		Expect(lookUp(tenant, guarded)(ctx)).To(beNotFound())
		Expect(m.Node.Spec.Unschedulable).To(BeFalse())
		Expect(m.KubevirtMachine.Status.Addresses).To(ContainElement(HaveField("Address", m.VMI.Status.Interfaces[0].IP)))
		expectPlacement(m, hosts.Region, hosts.ZoneA)
	})

	It("waits for a VM on a local disk that no health check covers, and is empty once that Machine is deleted", func(ctx context.Context) {
		Eventually(ctx, kubevirtMachine(cluster, "local")).Should(And(
			haveCondition(infrav1.VMLiveMigratableCondition, metav1.ConditionFalse, kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable, "local-disk-0 of class local"),
			haveCondition(infrav1.EvacuatedCondition, metav1.ConditionFalse, infrav1.ReasonRemediationBlocked, "local-disk-0", "no MachineHealthCheck")))
		Expect(must(cluster.Machine(ctx, "local")).VMI.UID).To(Equal(before["local"].VMI.UID))
		Expect(finished).NotTo(Receive())

		Expect(management.Delete(ctx, before["local"].Machine)).To(Succeed())
		Eventually(ctx, finished).Should(Receive(Succeed()))
	})
}

var _ = It("A drained host has its VM restarted through CAPK's credential, which is told what it lacks", Label("migration"), func(ctx context.Context) {
	cluster := capkExternalCluster(ctx, "drain-capk")
	Expect(cluster.AddMachine(ctx, "worker", onFirstHost(lab.OnVLAN, storage.ZoneA))).To(Succeed())
	finished := startDrain(cluster, must(cluster.AwaitMachine(ctx, "worker")).Host.Name)
	Eventually(ctx, kubevirtMachine(cluster, "worker")).Should(
		haveCondition(infrav1.EvacuatedCondition, metav1.ConditionTrue, infrav1.ReasonRestarted, "permission", "virtualmachineinstancemigrations"))
	Eventually(ctx, finished).Should(Receive(Succeed()))
})
