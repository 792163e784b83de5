package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/watch"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/test/lab"
)

func configure(ctx context.Context, cluster *lab.Cluster, change func(*infrav1.KubevirtClusterSpec)) {
	GinkgoHelper()
	edit(ctx, management, must(cluster.KubevirtCluster(ctx)), func(infra *infrav1.KubevirtCluster) { change(&infra.Spec) })
}

func backendsOf(cluster *lab.Cluster, service *corev1.Service) func(context.Context) ([]lab.Backend, error) {
	return func(ctx context.Context) ([]lab.Backend, error) { return cluster.Backends(ctx, service) }
}

func backendFor(m lab.Machine, service *corev1.Service) lab.Backend {
	return lab.Backend{VM: m.VM.Name, Host: m.Host.Name, Address: m.VMI.Status.Interfaces[0].IP, Port: service.Spec.Ports[0].NodePort}
}

// podFor returns a Pod behind a Service of lab.LoadBalancer's.
func podFor(service *corev1.Service, node string) *corev1.Pod {
	pod := lab.Pod(service.Name, node)
	pod.Labels, pod.Spec.Volumes, pod.Spec.Containers[0].VolumeMounts = service.Spec.Selector, nil, nil
	return pod
}

var _ = Describe("A tenant's load balancers on an external infra cluster", Label("network"), Ordered, func() {
	var (
		cluster          *lab.Cluster
		tenant           client.Client
		onVLAN, onPods   lab.Machine
		web, local, left *corev1.Service
	)
	infraOf := func(service *corev1.Service) *corev1.Service {
		return &corev1.Service{ObjectMeta: named(cluster.InfraNamespace, network.InfraName(service))}
	}

	BeforeAll(func(ctx context.Context) {
		cluster = externalCluster(ctx, "balanced")
		Expect(management.Delete(ctx, must(cluster.Bridge(ctx)))).To(Succeed())
		tenant = must(cluster.AwaitTenant(ctx)).Client
		serving, stop := context.WithCancel(theLab.Context())
		DeferCleanup(stop)
		go cluster.Infra.ServeLoadBalancers(serving)
		Expect(cluster.AddMachine(ctx, "on-vlan", lab.Worker{VM: lab.OnVLAN})).To(Succeed())
		Expect(cluster.AddMachine(ctx, "on-pods", lab.Worker{})).To(Succeed())
		onVLAN, onPods = must(cluster.AwaitMachine(ctx, "on-vlan")), must(cluster.AwaitMachine(ctx, "on-pods"))
	})

	It("adopts a Service that had a selector, and removes what Kubernetes had made for that", func(ctx context.Context) {
		web = lab.LoadBalancer("web", corev1.ServiceExternalTrafficPolicyCluster)
		Expect(tenant.Create(ctx, web)).To(Succeed())
		inherited := infraOf(web)
		inherited.Labels = map[string]string{
			clusterv1.ClusterNameLabel: cluster.Name, infrav1.TenantServiceNameLabel: web.Name, infrav1.TenantServiceNamespaceLabel: web.Namespace,
		}
		inherited.Spec = corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, Selector: map[string]string{infrav1.RoleLabel: infrav1.RoleWorker, clusterv1.ClusterNameLabel: cluster.Name},
			Ports: []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(web.Spec.Ports[0].NodePort)}},
		}
		Expect(cluster.Infra.Client.Create(ctx, inherited)).To(Succeed())
		Eventually(ctx, backendsOf(cluster, web)).Should(HaveEach(HaveField("VM", HavePrefix("virt-launcher-"))))

		configure(ctx, cluster, func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers = &infrav1.TenantLoadBalancers{} })
		Eventually(ctx, backendsOf(cluster, web)).Should(ConsistOf(backendFor(onVLAN, web), backendFor(onPods, web)))
		Eventually(ctx, reread(tenant, web)).Should(HaveField("Status.LoadBalancer.Ingress", ConsistOf(HaveField("IP", inherited.Spec.ClusterIP))))
		Expect(reread(cluster.Infra.Client, inherited)(ctx)).To(HaveField("UID", inherited.UID))
	})

	It("sends a Local Service's traffic to the worker of its pod, without a gap while that migrates", func(ctx context.Context) {
		local = lab.LoadBalancer("local", corev1.ServiceExternalTrafficPolicyLocal)
		Expect(lab.Create(ctx, tenant, local, podFor(local, onVLAN.Name))).To(Succeed())
		Eventually(ctx, backendsOf(cluster, local)).Should(ConsistOf(backendFor(onVLAN, local)))

		var slices discoveryv1.EndpointSliceList
		versions := must(cluster.Infra.Client.Watch(ctx, &slices, client.InNamespace(cluster.InfraNamespace), client.MatchingLabels{discoveryv1.LabelServiceName: network.InfraName(local)}))
		defer versions.Stop()
		drained := startDrain(cluster, onVLAN.Host.Name, infrav1.MachineNameLabel+"="+onVLAN.Name)
		for host := onVLAN.Host.Name; host == onVLAN.Host.Name; {
			var version watch.Event
			Eventually(ctx, versions.ResultChan()).Should(Receive(&version))
			Expect(version.Object).To(HaveField("Endpoints", ConsistOf(HaveField("Conditions.Ready", HaveValue(BeTrue())))))
			host = *version.Object.(*discoveryv1.EndpointSlice).Endpoints[0].NodeName
		}
		Eventually(ctx, drained).Should(Receive(BeNil()))
		moved := must(cluster.Machine(ctx, onVLAN.Name))
		Expect(moved.VMI.UID).To(Equal(onVLAN.VMI.UID))
		Eventually(ctx, backendsOf(cluster, local)).Should(ConsistOf(backendFor(moved, local)))
	})

	It("leaves the backends to Kubernetes for a balancer that needs a selector", func(ctx context.Context) {
		Expect(tenant.Delete(ctx, local)).To(Succeed())
		Eventually(ctx, backendsOf(cluster, local)).Should(BeEmpty())
		configure(ctx, cluster, func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.Backends = infrav1.BackendsSelector })
		Eventually(ctx, backendsOf(cluster, web)).Should(And(
			HaveEach(HaveField("VM", HavePrefix("virt-launcher-"))), ContainElement(HaveField("Address", onPods.VMI.Status.Interfaces[0].IP))))
		configure(ctx, cluster, func(spec *infrav1.KubevirtClusterSpec) {
			spec.TenantLoadBalancers.Backends = infrav1.BackendsEndpointSlices
		})
		Eventually(ctx, backendsOf(cluster, web)).Should(ConsistOf(HaveField("VM", onVLAN.Name), HaveField("VM", onPods.Name)))
	})

	It("removes the load balancer of a Service that was deleted while the manager was down", func(ctx context.Context) {
		left = lab.LoadBalancer("left", corev1.ServiceExternalTrafficPolicyCluster)
		Expect(tenant.Create(ctx, left)).To(Succeed())
		Eventually(ctx, backendsOf(cluster, left)).Should(HaveLen(2))
		theLab.Berth.Kill()
		Expect(tenant.Delete(ctx, web)).To(Succeed())
		Expect(theLab.Berth.Restart(ctx)).To(Succeed())
		Eventually(ctx, lookUp(cluster.Infra.Client, infraOf(web))).Should(beNotFound())
		Expect(cluster.Backends(ctx, left)).To(HaveLen(2))
	})

	It("leaves nothing when the Cluster is deleted while its tenant is down", func(ctx context.Context) {
		// No Node can be drained then.
		for _, m := range []lab.Machine{onVLAN, onPods} {
			edit(ctx, management, m.Machine, func(m *clusterv1.Machine) {
				metav1.SetMetaDataAnnotation(&m.ObjectMeta, clusterv1.ExcludeNodeDrainingAnnotation, "")
			})
		}
		must(cluster.Tenant(ctx)).Halt()
		Expect(cluster.Delete(ctx)).To(Succeed())
		Expect(listIn[corev1.ServiceList](ctx, cluster.Infra.Client, cluster.InfraNamespace).Items).To(BeEmpty())
		Eventually(ctx, func() []discoveryv1.EndpointSlice {
			return listIn[discoveryv1.EndpointSliceList](ctx, cluster.Infra.Client, cluster.InfraNamespace).Items
		}).Should(BeEmpty())
	})
})
