package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/policy"
)

var _ = Describe("An isolated cluster, beside one in its namespace that is not", Label("network"), Ordered, func() {
	const namespace = "neighbours"
	var (
		isolated             *lab.Cluster
		vm, sibling, foreign policy.End

		outside   = policy.End{Address: "203.0.113.1"}
		registry  = policy.End{Address: "10.20.0.5"}
		database  = policy.End{Namespace: "billing", Address: "198.18.200.1"}
		resolver  = policy.End{Namespace: metav1.NamespaceSystem, Address: "198.18.200.2"}
		virtAPI   = policy.End{Namespace: "kubevirt", Labels: map[string]string{kubevirtv1.AppLabel: "virt-api"}, Address: "198.18.200.3"}
		hostedFor = func(cluster string) policy.End {
			return policy.End{Namespace: namespace, Labels: map[string]string{"kamaji.clastix.io/name": cluster}, Address: "198.18.200.4"}
		}
	)
	launcher := func(ctx context.Context, cluster *lab.Cluster, name string) policy.End {
		must(cluster.AwaitMachine(ctx, name))
		var pods corev1.PodList
		Expect(management.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{infrav1.MachineNameLabel: name})).To(Succeed())
		return policy.End{Namespace: namespace, Labels: pods.Items[0].Labels, Address: pods.Items[0].Status.PodIP}
	}
	reaches := func(from, to policy.End, port int32) func(context.Context) bool {
		return func(ctx context.Context) bool {
			return policy.Allows(listIn[networkingv1.NetworkPolicyList](ctx, management, namespace).Items, policy.Connection{From: from, To: to, Protocol: corev1.ProtocolTCP, Port: port})
		}
	}

	BeforeAll(func(ctx context.Context) {
		isolated = hostedCluster(ctx, lab.ClusterSpec{Name: "isolated", Namespace: namespace})
		open := hostedCluster(ctx, lab.ClusterSpec{Name: "open", Namespace: namespace})
		for name, cluster := range map[string]*lab.Cluster{"first": isolated, "second": isolated, "foreign": open} {
			Expect(cluster.AddMachine(ctx, name, lab.Worker{})).To(Succeed())
		}
		vm, sibling, foreign = launcher(ctx, isolated, "first"), launcher(ctx, isolated, "second"), launcher(ctx, open, "foreign")
	})

	It("is open until it is asked for", func(ctx context.Context) {
		Expect(reaches(foreign, vm, 10250)(ctx)).To(BeTrue())
		configure(ctx, isolated, func(spec *infrav1.KubevirtClusterSpec) {
			spec.Isolation, spec.TenantLoadBalancers = &infrav1.Isolation{}, &infrav1.TenantLoadBalancers{}
		})
		Eventually(ctx, isolated.KubevirtCluster).Should(haveCondition(infrav1.IsolatedCondition, metav1.ConditionTrue, infrav1.ReasonPolicyApplied))
	})

	It("admits its own VMs, its control plane, DNS and the outside, and nothing else", func(ctx context.Context) {
		endpoint := policy.End{Address: must(isolated.KubevirtCluster(ctx)).Spec.ControlPlaneEndpoint.Host}
		impostor := policy.End{Namespace: "billing", Labels: sibling.Labels, Address: database.Address}
		for _, c := range []struct {
			what     string
			from, to policy.End
			port     int32
			allowed  bool
		}{
			{"its own VM", vm, sibling, 10250, true},
			{"its endpoint", vm, endpoint, 6443, true},
			{"its hosted control plane", vm, hostedFor("isolated"), 8132, true},
			{"from its hosted control plane", hostedFor("isolated"), vm, 10250, true},
			{"a client of its API server", database, vm, 6443, true},
			{"virtctl ssh", virtAPI, vm, 22, true},
			{"DNS", vm, resolver, 53, true},
			{"the outside", vm, outside, 443, true},
			{"the outside by IPv6", vm, policy.End{Address: "2600::1"}, 443, true},
			{"the open cluster's own business", foreign, database, 5432, true},
			{"the other cluster's VM", vm, foreign, 10250, false},
			{"from the other cluster's VM", foreign, vm, 10250, false},
			{"the other cluster's control plane", vm, hostedFor("open"), 6443, false},
			{"from a Pod elsewhere with its labels", impostor, vm, 10250, false},
			{"an infra Service's Pod", vm, database, 5432, false},
			{"an infra Pod by IPv6", vm, policy.End{Namespace: "billing", Address: "fd00::1"}, 5432, false},
			{"the resolver's other ports", vm, resolver, 9153, false},
			{"a metadata service", vm, policy.End{Address: "169.254.169.254"}, 80, false},
			{"a private address", vm, registry, 443, false},
			{"from the outside", outside, vm, 22, false},
		} {
			Expect(reaches(c.from, c.to, c.port)(ctx)).To(Equal(c.allowed), c.what)
		}
	})

	It("admits a load balancer's traffic for as long as there is one", func(ctx context.Context) {
		tenant, web := must(isolated.Tenant(ctx)).Client, lab.LoadBalancer("web", corev1.ServiceExternalTrafficPolicyCluster)
		Expect(tenant.Create(ctx, web)).To(Succeed())
		port := web.Spec.Ports[0].NodePort
		Eventually(ctx, reaches(outside, vm, port)).Should(BeTrue())
		Expect(reaches(outside, vm, port+1)(ctx)).To(BeFalse())
		Expect(tenant.Delete(ctx, web)).To(Succeed())
		Eventually(ctx, reaches(outside, vm, port)).Should(BeFalse())
	})

	It("takes the infra cluster's true ranges, and further peers", func(ctx context.Context) {
		configure(ctx, isolated, func(spec *infrav1.KubevirtClusterSpec) { spec.Isolation.InfraRanges = []string{"198.18.0.0/16"} })
		Eventually(ctx, reaches(vm, registry, 443)).Should(BeTrue())
		Expect(reaches(vm, database, 5432)(ctx)).To(BeFalse())
		Expect(reaches(vm, policy.End{Namespace: "billing", Address: "fd00::1"}, 5432)(ctx)).To(BeFalse())

		configure(ctx, isolated, func(spec *infrav1.KubevirtClusterSpec) {
			spec.Isolation.Peers = []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: "billing"}}}}
		})
		Eventually(ctx, reaches(vm, database, 5432)).Should(BeTrue())
		Expect(reaches(database, vm, 22)(ctx)).To(BeTrue())
		Expect(reaches(vm, foreign, 10250)(ctx)).To(BeFalse())
	})
})
