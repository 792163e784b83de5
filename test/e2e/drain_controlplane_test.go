package e2e_test

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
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
	var drains []<-chan error
	for _, m := range machines {
		drains = append(drains, startDrain(cluster, m.Host.Name, infrav1.RoleLabel+"="+infrav1.RoleControlPlane))
	}
	for _, m := range machines {
		Eventually(ctx, kubevirtMachine(cluster, m.VM.Name)).Should(haveCondition(infrav1.EvacuatedCondition, "False", infrav1.ReasonRemediationBlocked, "etcd"))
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
