package network_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

var defaults infrav1.TenantLoadBalancers

func TestAServiceGetsAnInfraServiceAndEveryAddressThatThatHas(t *testing.T) {
	f := setup(t, defaults)
	web := f.addService("web")
	classed := f.addService("classed", func(s *corev1.Service) { s.Spec.LoadBalancerClass = new("example.com/own") })
	infra := web.awaitInfra()

	f.Expect(infra.Name).To(Equal("a" + strings.ReplaceAll(string(web.service.UID), "-", "")[:31]))
	f.Expect(controllertest.Read(f.Fixture, f.Management, f.cluster)()).NotTo(BeNil())
	f.Expect(infra.Labels).To(And(
		HaveKeyWithValue("cluster.x-k8s.io/tenant-service-name", "web"), HaveKeyWithValue("cluster.x-k8s.io/tenant-service-namespace", f.tenantNamespace),
		HaveKeyWithValue(clusterv1.ClusterNameLabel, "c"), HaveKeyWithValue(infrav1.ClusterID, f.cluster.Annotations[infrav1.ClusterID])))
	f.Expect(infra.Spec.Selector).To(BeEmpty())
	f.Expect(infra.Spec.Ports).To(ConsistOf(And(HaveField("Port", int32(80)), HaveField("TargetPort", intstr.FromInt32(web.service.Spec.Ports[0].NodePort)))))
	web.awaitTold(infrav1.ReasonWaitingForAddress, infra.Name)

	for _, ip := range []string{"203.0.113.1", "203.0.113.2"} {
		web.assign(corev1.LoadBalancerIngress{IP: ip})
		web.awaitTold(infrav1.ReasonServed, ip)
		f.Expect(web.tenant()).To(haveAddress(ip))
	}
	web.assign()
	f.Eventually(web.tenant).Should(HaveField("Status.LoadBalancer.Ingress", BeEmpty()))
	f.await(infrav1.ReasonServed)
	f.Expect(f.Exists(f.Infra, classed.infraName())).To(BeFalse())
}

func TestEveryEditIsFollowedAndTheAllocatedPortsStay(t *testing.T) {
	f := setup(t, defaults)
	f.addWorker("host-a", "10.0.0.1", func(w *worker) { w.vmi.Status.Interfaces[0].IPs = []string{"10.0.0.1", "fe80::1", "fd00::1"} })
	web := f.addService("web")
	before := web.awaitInfra()

	web.edit(func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP})
		s.Spec.LoadBalancerSourceRanges, s.Spec.IPFamilyPolicy = []string{"192.0.2.0/24"}, new(corev1.IPFamilyPolicyRequireDualStack)
		s.Spec.SessionAffinity = corev1.ServiceAffinityClientIP
		s.Spec.SessionAffinityConfig = &corev1.SessionAffinityConfig{ClientIP: &corev1.ClientIPConfig{TimeoutSeconds: new(int32(60))}}
	})
	f.Eventually(web.infra).Should(HaveField("Spec", And(
		HaveField("Ports", HaveExactElements(before.Spec.Ports[0], HaveField("Protocol", corev1.ProtocolUDP))),
		HaveField("LoadBalancerSourceRanges", ConsistOf("192.0.2.0/24")), HaveField("IPFamilies", HaveLen(2)),
		HaveField("SessionAffinityConfig.ClientIP.TimeoutSeconds", HaveValue(BeEquivalentTo(60))))))
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a", "fd00::1 on host-a"))
	f.Eventually(web.slices).Should(HaveEach(HaveField("Ports", ConsistOf(
		HaveField("Port", HaveValue(Equal(web.service.Spec.Ports[0].NodePort))), HaveField("Port", HaveValue(Equal(web.service.Spec.Ports[1].NodePort)))))))

	web.edit(local)
	f.Eventually(web.infra).Should(HaveField("Spec.HealthCheckNodePort", Not(BeZero())))

	web.edit(func(s *corev1.Service) {
		s.Spec.ExternalTrafficPolicy, s.Spec.SessionAffinity, s.Spec.IPFamilyPolicy = corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceAffinityNone, new(corev1.IPFamilyPolicySingleStack)
		s.Spec.Ports, s.Spec.LoadBalancerSourceRanges = s.Spec.Ports[:1], nil
	})
	f.Eventually(web.infra).Should(And(HaveField("UID", before.UID), HaveField("Spec", before.Spec)))
	f.Eventually(web.backends).Should(ConsistOf("10.0.0.1 on host-a"))

	web.edit(func(s *corev1.Service) {
		s.Annotations = map[string]string{corev1.AnnotationLoadBalancerSourceRangesKey: "192.0.2.0/25, 198.51.100.0/24"}
	})
	f.Eventually(web.infra).Should(HaveField("Spec.LoadBalancerSourceRanges", ConsistOf("192.0.2.0/25", "198.51.100.0/24")))
}

func TestATenantChoosesNothingInTheInfraClusterUnlessTheOperatorAllowsIt(t *testing.T) {
	f := setup(t, infrav1.TenantLoadBalancers{LoadBalancerClass: "example.com/metal", Annotations: map[string]string{"metal.example.com/pool": "tenants"}})
	web := f.addService("web", func(s *corev1.Service) {
		s.Annotations = map[string]string{"metal.example.com/pool": "public", "metal.example.com/share": "key", "dns.example.com/name": "bank", infrav1.TemplateKeysAnnotation: "{}"}
		s.Spec.ExternalIPs, s.Spec.LoadBalancerIP = []string{"192.0.2.53"}, "203.0.113.9"
	})
	infra := web.awaitInfra()
	f.Expect(infra.Annotations).To(And(HaveKeyWithValue("metal.example.com/pool", "tenants"), HaveKey(infrav1.TemplateKeysAnnotation), HaveLen(2)))
	f.Expect(infra.Spec).To(And(HaveField("LoadBalancerClass", HaveValue(Equal("example.com/metal"))), HaveField("ExternalIPs", BeEmpty()), HaveField("LoadBalancerIP", BeEmpty())))
	web.assign(corev1.LoadBalancerIngress{IP: "203.0.113.1"})
	web.awaitTold(infrav1.ReasonPartlyServed, "allowAddresses")

	f.Edit(f.Infra, infra, func() { infra.Annotations["metal.example.com/allocated"] = "by the balancer" })
	f.configure(func(spec *infrav1.KubevirtClusterSpec) {
		spec.TenantLoadBalancers.AllowedAnnotations, spec.TenantLoadBalancers.AllowAddresses = []string{"metal.example.com/*", "berth.*"}, true
		spec.TenantLoadBalancers.LoadBalancerClass = "example.com/other"
	})
	web.awaitTold(infrav1.ReasonServed, "203.0.113.1")
	f.Expect(web.infra()).To(And(HaveField("Spec.ExternalIPs", ConsistOf("192.0.2.53")), HaveField("Spec.LoadBalancerIP", "203.0.113.9"), HaveField("Annotations", And(
		HaveKeyWithValue("metal.example.com/pool", "tenants"), HaveKey("metal.example.com/share"), Not(HaveKey("dns.example.com/name"))))))

	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.AllowedAnnotations = nil })
	f.Eventually(web.infra).Should(HaveField("Annotations", And(Not(HaveKey("metal.example.com/share")), HaveKey("metal.example.com/allocated"))))
}

func TestLimitsRefuseWhatIsNewAndRemoveNothing(t *testing.T) {
	f := setup(t, infrav1.TenantLoadBalancers{MaxServices: new(int32(2)), MaxPorts: new(int32(2))})
	first, second := f.addService("y"), f.addService("z")
	first.awaitInfra()
	second.awaitInfra()
	third := f.addService("a")
	third.awaitTold(infrav1.ReasonOverLimit, "2 load balancers")
	f.await(infrav1.ReasonOverLimit, f.tenantNamespace+"/a", "maxServices")
	f.Expect(f.Exists(f.Infra, third.infraName())).To(BeFalse())

	second.edit(func(s *corev1.Service) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: "more", Port: 81})
	})
	second.awaitTold(infrav1.ReasonOverLimit, "maxPorts")
	f.addWorker("host-a", "10.0.0.1")
	f.Eventually(second.backends).Should(HaveLen(1), "the Service is served as it was")

	f.configure(func(spec *infrav1.KubevirtClusterSpec) {
		spec.TenantLoadBalancers.MaxServices, spec.TenantLoadBalancers.MaxPorts = new(int32(0)), new(int32(9))
	})
	f.Eventually(second.infra).Should(HaveField("Spec.Ports", HaveLen(2)))
	f.Expect(f.Exists(f.Infra, first.infraName())).To(BeTrue())
	f.configure(func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers.MaxServices = new(int32(3)) })
	third.awaitInfra()
	f.await(infrav1.ReasonServed)
}

func TestAServiceThatCannotBeServedIsToldWhyAndStopsNoOther(t *testing.T) {
	f := setup(t, defaults)
	portless := f.addService("portless", func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(false) })
	portless.awaitTold(infrav1.ReasonInvalidService, "allocateLoadBalancerNodePorts")
	f.addService("web").awaitInfra()
	portless.edit(func(s *corev1.Service) { s.Spec.AllocateLoadBalancerNodePorts = new(true) })
	portless.awaitInfra()

	f.configure(func(spec *infrav1.KubevirtClusterSpec) {
		spec.TenantLoadBalancers.Annotations = map[string]string{"not a key": ""}
	})
	portless.awaitTold(infrav1.ReasonRejected, "not a key")
	f.await(infrav1.ReasonRejected, "2 of the tenant's Services")
}

func TestAnInfraClusterThatFailsTakesNoAddressAway(t *testing.T) {
	f := setup(t, defaults)
	web := f.addService("web")
	web.assign(corev1.LoadBalancerIngress{IP: "203.0.113.1"})
	web.awaitTold(infrav1.ReasonServed, "203.0.113.1")

	mend := failing(&f.infraFault, http.StatusForbidden, func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/endpointslices") })
	f.infraProxy.CloseClientConnections()
	f.await(infrav1.ReasonPermissionDenied, "endpointslices")
	web.awaitTold(infrav1.ReasonRetrying, "the cluster's operator")
	f.Expect(web.tenant()).To(And(haveAddress("203.0.113.1"), HaveField("Status.Conditions", HaveEach(HaveField("Message", Not(ContainSubstring("127.0.0.1")))))))
	mend()
	web.awaitTold(infrav1.ReasonServed, "203.0.113.1")
}

func TestAPassAtRestMakesNoRequest(t *testing.T) {
	f := prepare(env.Fixture(t))
	f.infraCluster.Spec.TenantLoadBalancers, f.infraCluster.Spec.Isolation = new(defaults), &infrav1.Isolation{}
	f.create().addWorker("host-a", "10.0.0.1")
	web := f.addService("web", func(s *corev1.Service) { s.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyPreferDualStack) })
	web.assign(corev1.LoadBalancerIngress{IP: "203.0.113.1"})
	web.awaitTold(infrav1.ReasonServed, "203.0.113.1")

	var requests atomic.Int32
	count := func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/namespaces/") && !r.URL.Query().Has("watch") {
			requests.Add(1)
		}
		return false
	}
	f.infraFault.Store(&count)
	f.tenantFault.Store(&count)
	// The last passes may have read stale objects, so the first rounds can count something.
	f.Eventually(func() int32 {
		requests.Store(0)
		f.configure(func(spec *infrav1.KubevirtClusterSpec) { *spec.TenantLoadBalancers.MaxPorts++ })
		f.Eventually(controllertest.Read(f.Fixture, f.Management, f.infraCluster)).Should(HaveField("Status.Conditions", HaveEach(HaveField("ObservedGeneration", f.infraCluster.Generation))))
		return requests.Load()
	}).MustPassRepeatedly(3).Should(BeZero())
}

func TestAClusterThatAnotherProviderManagesIsServedToo(t *testing.T) {
	f := prepare(env.Fixture(t))
	f.infraCluster.Annotations, f.infraCluster.Spec.TenantLoadBalancers = map[string]string{clusterv1.ManagedByAnnotation: "kamaji"}, new(defaults)
	f.create().addService("web").awaitInfra()
}
