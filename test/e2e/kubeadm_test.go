package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var (
	kubeadmLabels              = Label("topology")
	zonalCluster, plainCluster *lab.Cluster
)

// createKubeadmClusters runs before the suite and their specs run last, as Cluster API spends most of a minute waiting.
func createKubeadmClusters(ctx context.Context) {
	zonalCluster = must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "zonal"}, lab.Template{Flavor: "zonal-storage", Variables: []string{
		"CONTROL_PLANE_MACHINE_COUNT=3",
		"WORKER_MACHINE_COUNT=1",
		"CONTROL_PLANE_STORAGE_CLASS=" + lab.AllZones,
		"MD_0_STORAGE_CLASS=" + storage.ZoneC,
		"MD_1_STORAGE_CLASS=" + storage.MultiZone,
	}}))
	plainCluster = must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "plain"}, lab.Template{}))
}

var _ = Describe("A cluster from a template", kubeadmLabels, Ordered, ContinueOnFailure, SpecPriority(-1), func() {
	service := func(cluster *lab.Cluster) *corev1.Service {
		return &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.InfraNamespace, Name: cluster.Name + "-lb"}}
	}

	It("comes up from the default template with no variable set", func(ctx context.Context) {
		Eventually(ctx, plainCluster.Object).Should(beAvailable())
		Eventually(ctx, plainCluster.Bridge).Should(HaveField("Status.DefaultClass", storage.Replicated))
	})

	It("spreads three control plane machines over the three zones of their class", func(ctx context.Context) {
		var zones []string
		for _, m := range must(zonalCluster.AwaitMachines(ctx, 3, lab.InControlPlane())) {
			expectPlacement(m, hosts.Region, m.Spec.FailureDomain)
			zones = append(zones, m.Spec.FailureDomain)
		}
		Expect(zones).To(ConsistOf(hosts.Zones()))
		Eventually(ctx, zonalCluster.Object).Should(beAvailable())
	})

	It("labels each deployment from its own class", func(ctx context.Context) {
		expectPlacement(must(zonalCluster.AwaitMachines(ctx, 1, lab.InDeployment("zonal-md-0")))[0], hosts.Region, hosts.ZoneC)
		expectPlacement(must(zonalCluster.AwaitMachines(ctx, 1, lab.InDeployment("zonal-md-1")))[0], hosts.Region, "")
	})

	It("has a Service that selects the control plane's launchers, and that comes back with its address", func(ctx context.Context) {
		endpoint := must(zonalCluster.Object(ctx)).Spec.ControlPlaneEndpoint
		before := must(reread(management, service(zonalCluster))(ctx))
		Expect(before.Spec.ClusterIP).To(Equal(endpoint.Host))
		launchers := &corev1.PodList{}
		Expect(management.List(ctx, launchers, client.InNamespace(before.Namespace), client.MatchingLabels(before.Spec.Selector))).To(Succeed())
		Expect(launchers.Items).To(And(HaveLen(3), HaveEach(HaveField("Name", ContainSubstring("control-plane")))))

		Expect(management.Delete(ctx, before)).To(Succeed())

		Eventually(ctx, reread(management, service(zonalCluster))).Should(And(
			HaveField("UID", Not(Equal(before.UID))), HaveField("Spec.ClusterIP", endpoint.Host)))
	})

	It("starts no control plane in a zone whose hosts are cordoned, and rolls none out of it", func(ctx context.Context) {
		before := must(zonalCluster.AwaitMachines(ctx, 3, lab.InControlPlane()))
		cordon := func(ctx context.Context, on bool) {
			for _, host := range must(hosts.List(ctx, management)) {
				edit(ctx, management, &host, func(node *corev1.Node) { node.Spec.Unschedulable = on && node.Labels[zoneKey] != hosts.ZoneB })
			}
		}
		DeferCleanup(cordon, false)
		cordon(ctx, true)
		Eventually(ctx, zonalCluster.Object).Should(HaveField("Status.FailureDomains", Equal([]clusterv1.FailureDomain{
			{Name: hosts.ZoneA, ControlPlane: new(false)}, {Name: hosts.ZoneB, ControlPlane: new(true)}, {Name: hosts.ZoneC, ControlPlane: new(false)},
		})))

		late := must(theLab.CreateCluster(ctx, lab.ClusterSpec{Name: "late"}, lab.Template{Variables: []string{"WORKER_MACHINE_COUNT=0"}}))
		expectPlacement(must(late.AwaitMachines(ctx, 1, lab.InControlPlane()))[0], "", hosts.ZoneB)
		Expect(management.Delete(ctx, must(late.Object(ctx)))).To(Succeed())

		cordon(ctx, false)
		Eventually(ctx, zonalCluster.Object).Should(HaveField("Status.FailureDomains", HaveEach(HaveField("ControlPlane", HaveValue(BeTrue())))))
		for _, m := range before {
			Expect(reread(management, m.Machine)(ctx)).To(HaveField("DeletionTimestamp", BeNil()))
		}
	})

	It("rolls its control plane over to a class in another zone", func(ctx context.Context) {
		old := must(plainCluster.AwaitMachines(ctx, 1, lab.InControlPlane()))[0]
		class, zone := storage.ZoneA, hosts.ZoneA
		if old.Spec.FailureDomain == zone {
			class, zone = storage.ZoneB, hosts.ZoneB
		}
		Expect(plainCluster.AddTemplate(ctx, "moved", on(class))).To(Succeed())

		controlPlane := &controlplanev1.KubeadmControlPlane{ObjectMeta: metav1.ObjectMeta{Namespace: old.Namespace, Name: "plain-control-plane"}}
		edit(ctx, theLab.Kubeadm, controlPlane, func(kcp *controlplanev1.KubeadmControlPlane) {
			kcp.Spec.MachineTemplate.Spec.InfrastructureRef.Name = "moved"
		})

		Eventually(ctx, lookUp(management, old.Machine)).Should(beNotFound())
		expectPlacement(must(plainCluster.AwaitMachines(ctx, 1, lab.InControlPlane()))[0], hosts.Region, zone)
		Eventually(ctx, plainCluster.Object).Should(beAvailable())
	})

	It("leaves nothing in the infra cluster when it is deleted", func(ctx context.Context) {
		machines := must(zonalCluster.AwaitMachines(ctx, 5, nil))
		Expect(management.Delete(ctx, must(plainCluster.Object(ctx)))).To(Succeed())

		Expect(zonalCluster.Delete(ctx)).To(Succeed())

		for _, m := range machines {
			expectNothingLeft(ctx, zonalCluster, m)
		}
		Expect(lookUp(management, service(zonalCluster))(ctx)).To(beNotFound())
		Expect(plainCluster.Delete(ctx)).To(Succeed())
	})
})
