package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	kubevirtv1 "kubevirt.io/api/core/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

// Leaving out the second label spares a run the clusters with a KubeadmControlPlane.
var controlPlaneDrainLabels = Label("migration", "control-plane")

var _ = It("Control plane machines on drained hosts wait for stable addresses, and then restart one at a time", controlPlaneDrainLabels, func(ctx context.Context) {
	cluster := zonalCluster
	machines := must(cluster.AwaitMachines(ctx, 3, lab.InControlPlane()))[:2]
	Expect(management.Delete(ctx, &clusterv1.MachineHealthCheck{ObjectMeta: named(cluster.Namespace, cluster.Name+"-control-plane")})).To(Succeed())
	var drains []<-chan error
	for _, m := range machines {
		drains = append(drains, startDrain(cluster, m.Host.Name, infrav1.RoleLabel+"="+infrav1.RoleControlPlane))
	}
	for _, m := range machines {
		Eventually(ctx, kubevirtMachine(cluster, m.VM.Name)).Should(haveCondition(infrav1.EvacuatedCondition, "False", infrav1.ReasonRemediationBlocked, "etcd", "only while most other"))
	}

	// A watch sees every state that was ever stored.
	watcher := must(client.NewWithWatch(theLab.Management.Config, client.Options{Scheme: management.Scheme()}))
	changes := must(watcher.Watch(ctx, &infrav1.KubevirtMachineList{}, client.InNamespace(cluster.Namespace)))
	defer changes.Stop()
	edit(ctx, management, must(cluster.KubevirtCluster(ctx)), func(c *infrav1.KubevirtCluster) { c.Spec.Evacuation.StableAddresses = new(true) })

	disrupted, restarted := sets.New[string](), sets.New[string]()
	for restarted.Len() < len(machines) {
		var change watch.Event
		Eventually(ctx, changes.ResultChan()).WithPolling(time.Millisecond).Should(Receive(&change))
		machine := change.Object.(*infrav1.KubevirtMachine)
		if disrupted.Delete(machine.Name); must(record.ReadEvacuation(machine)).Disrupts() {
			disrupted.Insert(machine.Name)
		}
		Expect(disrupted.Len()).To(BeNumerically("<=", 1))
		if conditions.GetReason(machine, infrav1.EvacuatedCondition) == infrav1.ReasonRestarted {
			restarted.Insert(machine.Name)
		}
	}
	for i, was := range machines {
		Eventually(ctx, drains[i]).Should(Receive(Succeed()))
		m := must(cluster.AwaitMachine(ctx, was.Name))
		Expect(m.Host.Name).NotTo(Equal(was.Host.Name))
		expectPlacement(m, hosts.Region, was.Spec.FailureDomain)
	}
})

var _ = It("The only control plane machine leaves a drained host by the remedy that Berth gives, and the tenant keeps its data", controlPlaneDrainLabels, func(ctx context.Context) {
	cluster := plainCluster
	old := must(cluster.AwaitMachines(ctx, 1, lab.InControlPlane()))[0]
	user, claim := storageUserOf(ctx, cluster), lab.Claim("kept", "")
	user.add(ctx, claim)
	drained := startDrain(cluster, old.Host.Name)
	Eventually(ctx, kubevirtMachine(cluster, old.VM.Name)).Should(
		haveCondition(infrav1.EvacuatedCondition, "False", infrav1.ReasonRemediationBlocked, "must not be deleted", "spec.rollout.after"))

	edit(ctx, theLab.Kubeadm, &controlplanev1.KubeadmControlPlane{ObjectMeta: named(cluster.Namespace, cluster.Name+"-control-plane")},
		func(c *controlplanev1.KubeadmControlPlane) { c.Spec.Rollout.After = metav1.Now() })

	Eventually(ctx, drained).Should(Receive(Succeed()))
	Expect(must(cluster.AwaitMachines(ctx, 1, lab.InControlPlane()))[0].Host.Name).NotTo(Equal(old.Host.Name))
	user.remove(ctx, must(reread(user, claim)(ctx)))
})

var _ = It("The flavours' health check replaces a worker that never joins", controlPlaneDrainLabels, func(ctx context.Context) {
	cluster := plainCluster
	must(cluster.AwaitMachines(ctx, 1, lab.InControlPlane()))
	check := must(reread(management, &clusterv1.MachineHealthCheck{ObjectMeta: named(cluster.Namespace, cluster.Name+"-workers")})(ctx))
	startup := check.Spec.Checks.NodeStartupTimeoutSeconds
	Expect(startup).To(HaveValue(BeNumerically(">", 0)))
	setStartup := func(ctx context.Context, seconds *int32) {
		edit(ctx, management, check, func(c *clusterv1.MachineHealthCheck) { c.Spec.Checks.NodeStartupTimeoutSeconds = seconds })
	}
	setStartup(ctx, new(int32(30))) // The least that Cluster API allows.
	DeferCleanup(setStartup, startup)

	halted := lab.Worker{VM: func(vm *kubevirtv1.VirtualMachineSpec) { vm.RunStrategy = new(kubevirtv1.RunStrategyHalted) }}
	Expect(cluster.AddDeployment(ctx, "halted", 1, halted)).To(Succeed())
	DeferCleanup(func(ctx context.Context) {
		Expect(management.Delete(ctx, &clusterv1.MachineDeployment{ObjectMeta: named(cluster.Namespace, "halted")})).To(Succeed())
		must(cluster.AwaitMachines(ctx, 0, lab.InDeployment("halted")))
	})
	var first []lab.Machine
	Eventually(ctx, cluster.Machines).WithArguments(lab.InDeployment("halted")).Should(ContainElement(Not(BeZero()), &first))
	Eventually(ctx, cluster.Machines).WithArguments(lab.InDeployment("halted")).Should(ConsistOf(HaveField("UID", Not(Equal(first[0].UID)))))
})
