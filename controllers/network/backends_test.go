package network_test

import (
	"net/http"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// addEndpoints plays the tenant's EndpointSlice controller.
func (b balancer) addEndpoints(endpoints ...discoveryv1.Endpoint) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints, ObjectMeta: metav1.ObjectMeta{
		Namespace: b.tenantNamespace, GenerateName: "pods-", Labels: map[string]string{discoveryv1.LabelServiceName: b.service.Name},
	}}
	b.Tenant.Create(b.T, slice)
	return slice
}

func podOn(w *worker, ready bool) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{"10.243.0.1"}, NodeName: &w.node.Name, Conditions: discoveryv1.EndpointConditions{Ready: &ready}}
}

func TestOnlyThisClustersReadyWorkersAreBackends(t *testing.T) {
	f := setup(t, defaults)
	steady, other := f.addWorker("host-a", "10.0.0.1"), f.addWorker("host-b", "10.0.0.2")
	for ip, change := range map[string]func(*worker){
		"10.0.1.1": func(w *worker) { w.machine.Labels[clusterv1.MachineControlPlaneLabel] = "" },
		"10.0.1.2": func(w *worker) { w.machine.Labels[clusterv1.ClusterNameLabel] = "neighbour" },
		"10.0.1.3": func(w *worker) { w.vmi.Labels[infrav1.MachineNamespaceLabel] = "namesake" },
		"10.0.1.4": func(w *worker) { w.node.Labels = map[string]string{corev1.LabelNodeExcludeBalancers: ""} },
		"10.0.1.5": func(w *worker) {
			w.node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler", Effect: corev1.TaintEffectNoSchedule}}
		},
		"10.0.1.6":  func(w *worker) { w.vmi.Status.Phase = kubevirtv1.Failed },
		"127.0.0.1": func(*worker) {},
	} {
		f.addWorker("host-c", ip, change)
	}
	web := f.addService("web")
	both := ConsistOf("10.0.0.1 on host-a", "10.0.0.2 on host-b")
	f.Eventually(web.backends).Should(both)

	// A tenant's admin can write any address on a Node.
	f.Edit(f.Tenant, steady.node, func() {
		steady.node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "10.9.9.9"}}
	})
	f.Edit(f.Tenant, other.node, func() { other.node.Status.Conditions[0].Status = corev1.ConditionFalse })
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a"))
	f.Edit(f.Tenant, other.node, func() { other.node.Status.Conditions[0].Status = corev1.ConditionTrue })
	f.Eventually(web.backends).Should(both)
	// Its Node goes on saying Ready for most of a minute.
	f.Delete(f.Infra, other.vmi)
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a"))
}

func TestLocalListsOnlyWorkersWithAReadyPod(t *testing.T) {
	f := setup(t, defaults)
	a, b := f.addWorker("host-a", "10.0.0.1"), f.addWorker("host-b", "10.0.0.2")
	web := f.addService("web", local)
	f.Eventually(web.slices).Should(ConsistOf(HaveField("Endpoints", BeEmpty())))
	pods := web.addEndpoints(podOn(a, true), podOn(b, false))
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a"))
	f.Edit(f.Tenant, pods, func() { pods.Endpoints = []discoveryv1.Endpoint{podOn(a, false), podOn(b, true)} })
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.2 on host-b"))
	f.Delete(f.Tenant, pods)
	f.Eventually(web.backends).Should(BeEmpty())
}

func TestAGatewayWithoutPodsIsServedByEveryWorker(t *testing.T) {
	f := setup(t, defaults)
	f.addWorker("host-a", "10.0.0.1")
	f.addWorker("host-b", "10.0.0.2", func(w *worker) { w.machine.Labels[clusterv1.ClusterNameLabel] = "neighbour" })
	withoutNode := f.addService("without-node", local)
	withoutNode.addEndpoints(discoveryv1.Endpoint{Addresses: []string{"192.192.192.192"}})
	withoutSlice := f.addService("without-slice", local, func(s *corev1.Service) { s.Spec.Selector = nil })
	f.Eventually(withoutNode.backends).Should(ConsistOf("10.0.0.1 on host-a"))
	f.Eventually(withoutSlice.backends).Should(ConsistOf("10.0.0.1 on host-a"))
}

func TestAMigrationDropsNoBackend(t *testing.T) {
	f := setup(t, defaults)
	w := f.addWorker("host-a", "10.0.0.1")
	web := f.addService("web")
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a"))

	f.Edit(f.Infra, w.vmi, func() {
		w.vmi.Status.Conditions = []kubevirtv1.VirtualMachineInstanceCondition{{Type: kubevirtv1.VirtualMachineInstanceReady, Status: corev1.ConditionFalse}}
		w.vmi.Status.NodeName, w.vmi.Status.Interfaces = "host-b", nil
	})
	f.Eventually(web.backends).ShouldNot(ConsistOf("10.0.0.1 on host-a"))
	f.Expect(web.backends()).To(ConsistOf("10.0.0.1 on host-b"))
	f.Edit(f.Infra, w.vmi, func() {
		w.vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", IP: "10.0.1.1"}}
	})
	f.Eventually(web.backends).Should(ConsistOf("10.0.1.1 on host-b"))
}

func TestTrafficTakesTheNetworkThatIsChosen(t *testing.T) {
	f := setup(t, defaults)
	withLAN := func(ip string) func(*worker) {
		return func(w *worker) {
			w.vmi.Spec.Networks = append(w.vmi.Spec.Networks, kubevirtv1.Network{Name: "lan"})
			w.vmi.Status.Interfaces = append(w.vmi.Status.Interfaces, kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "lan", IP: ip})
		}
	}
	f.addWorker("host-a", "10.0.0.1", withLAN("192.168.0.1"))
	f.addWorker("host-b", "10.0.0.2", withLAN("192.168.0.2"), func(w *worker) { w.machine.Spec.Network.Internal = []string{"lan"} })
	web := f.addService("web")
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a", "192.168.0.2 on host-b"))
	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.Network = "lan" })
	f.Eventually(web.backends).Should(ConsistOf("192.168.0.1 on host-a", "192.168.0.2 on host-b"))

	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.Network = "lam" })
	f.await(infrav1.ReasonNoSuchNetwork, `"lam"`, "correct tenantLoadBalancers.network")
	f.Eventually(web.backends).Should(BeEmpty())
	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.Network = "lan" })
	f.await(infrav1.ReasonServed)

	without := f.addWorker("host-c", "10.0.0.3")
	f.await(infrav1.ReasonNoSuchNetwork, without.machine.Name, "replace the machine from a template that has it")
	f.addWorker("host-c", "10.0.0.4", withLAN("192.168.0.4"))
	f.Delete(f.Management, without.machine)
	f.await(infrav1.ReasonServed)
	f.Eventually(web.backends).Should(ContainElement("192.168.0.4 on host-c"))
}

func TestASelectorServesABalancerThatNeedsOne(t *testing.T) {
	f := setup(t, defaults)
	f.addWorker("host-a", "10.0.0.1")
	web := f.addService("web")
	f.Eventually(web.backends).Should(HaveLen(1))
	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.Backends = infrav1.BackendsSelector })
	f.Eventually(web.infra).Should(HaveField("Spec.Selector", Equal(map[string]string{
		infrav1.RoleLabel: "worker", clusterv1.ClusterNameLabel: "c", infrav1.MachineNamespaceLabel: f.Namespace,
	})))
	f.Eventually(web.slices).Should(BeEmpty())
	near := f.addService("local", local)
	near.awaitTold(infrav1.ReasonInvalidService, "set externalTrafficPolicy to Cluster")
	near.edit(func(s *corev1.Service) { s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyCluster })
	near.awaitInfra()
	f.await(infrav1.ReasonServed)
}

func TestBackendsFollowTheirVMsWhileTheTenantIsDown(t *testing.T) {
	f := setup(t, defaults)
	moving, ending := f.addWorker("host-a", "10.0.0.1"), f.addWorker("host-b", "10.0.0.2")
	web := f.addService("web")
	f.Eventually(web.backends).Should(HaveLen(2))

	f.cutOffTenant()
	f.Edit(f.Infra, moving.vmi, func() { moving.vmi.Status.NodeName = "host-c" })
	f.Delete(f.Infra, ending.vmi)
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-c"))
}

// cutOffTenant returns once the manager knows. A refused credential ends a connection at the first probe.
func (f *fixture) cutOffTenant() {
	f.T.Helper()
	failing(&f.tenantFault, http.StatusUnauthorized, func(*http.Request) bool { return true })
	f.await(infrav1.ReasonWaitingForTenant)
}
