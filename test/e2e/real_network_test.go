package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/network"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubelet"
)

// Neither cluster of the real lab has kube-proxy. So the spec dials what the slices list, and the pod listens on the node port itself.
var _ = Describe("A tenant's network on the real KubeVirt", Label("real", "real-network"), Ordered, func() {
	var (
		cluster *lab.Cluster
		worker  lab.Machine
		web     = lab.LoadBalancer("web", corev1.ServiceExternalTrafficPolicyLocal)
	)
	haveAddressOf := func(m lab.Machine) OmegaMatcher {
		return HaveField("Status.Addresses", ContainElement(corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: m.VMI.Status.Interfaces[0].IP}))
	}
	fetch := func(g Gomega, ctx context.Context) string {
		backends, err := cluster.Backends(ctx, web)
		g.Expect(backends, err).To(HaveLen(1))
		direct := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
		response, err := direct.Get(fmt.Sprintf("http://%s:%d/", backends[0].Address, backends[0].Port))
		g.Expect(err).NotTo(HaveOccurred())
		defer response.Body.Close()
		page, err := io.ReadAll(response.Body)
		g.Expect(err).NotTo(HaveOccurred())
		return string(page)
	}

	BeforeAll(func(ctx context.Context) {
		if realLab.Release == "" {
			Skip("`make test-real` runs these")
		}
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "served", Namespace: "real-network"})
		configure(ctx, cluster, func(spec *infrav1.KubevirtClusterSpec) { spec.TenantLoadBalancers = &infrav1.TenantLoadBalancers{} })
	})

	It("initializes the Node of a kubelet that runs with --cloud-provider=external", func(ctx context.Context) {
		external := lab.RealWorker(masquerade)
		external.KubeletArgs = []bootstrapv1.Arg{{Name: "cloud-provider", Value: new("external")}}
		Expect(cluster.AddMachine(ctx, "external", external)).To(Succeed())
		worker = must(cluster.AwaitMachine(ctx, "external"))
		Eventually(ctx, reread(must(cluster.Tenant(ctx)).Client, worker.Node)).Should(And(haveAddressOf(worker),
			HaveField("Annotations", HaveKey(infrav1.ExternalCloudProviderAnnotation)), HaveField("Spec.Taints", Not(ContainElement(Satisfy(network.IsUninitialized))))))
	})

	It("carries traffic through the slices to a pod in the guest, also after a migration", func(ctx context.Context) {
		tenant := must(cluster.Tenant(ctx)).Client
		Expect(tenant.Create(ctx, web)).To(Succeed())
		pod := podFor(web, "")
		pod.Spec.HostNetwork, pod.Spec.Containers[0].Image = true, kubelet.BusyboxImage
		pod.Spec.Containers[0].Command = []string{"sh", "-c", fmt.Sprint("mkdir /www; cat /proc/sys/kernel/random/boot_id >/www/index.html; exec httpd -f -h /www -p ", web.Spec.Ports[0].NodePort)}
		Expect(tenant.Create(ctx, pod)).To(Succeed())
		Eventually(ctx, fetch).Should(HavePrefix(worker.Node.Status.NodeInfo.BootID))
		Expect(cluster.Backends(ctx, web)).To(ConsistOf(backendFor(worker, web)))

		DeferCleanup(cluster.Uncordon, worker.Host.Name)
		Expect(cluster.Drain(ctx, worker.Host.Name, "--ignore-daemonsets")).To(Succeed())
		Eventually(ctx, backendsOf(cluster, web)).Should(ConsistOf(And(
			HaveField("Host", Not(Equal(worker.Host.Name))), HaveField("Address", Not(Equal(worker.VMI.Status.Interfaces[0].IP))))))
		Eventually(ctx, fetch).Should(HavePrefix(worker.Node.Status.NodeInfo.BootID))
		Eventually(ctx, reread(tenant, worker.Node)).Should(haveAddressOf(must(cluster.Machine(ctx, worker.Name))))
	})
})
