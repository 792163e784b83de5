package e2e_test

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

var _ = Describe("The tutorial's CNI add-on on the real KubeVirt", Label("real", "real-cni"), Ordered, func() {
	var (
		cluster *lab.Cluster
		tenant  client.Client
		// Each worker has the name of its host.
		workers = []string{hosts.Name(hosts.ZoneA, 1), hosts.Name(hosts.ZoneA, 2)}
		server  = scriptPod("server", workers[0], "exec httpd -f -h /usr/bin")
	)
	// download runs a pod on the other worker, which fetches enough to fill many packets, and returns how it ended.
	download := func(ctx context.Context) corev1.PodPhase {
		GinkgoHelper()
		pod := scriptPod("", workers[1], "timeout 60 wget -q -O /copy http://"+server.Status.PodIP+"/busybox && cmp /copy /usr/bin/busybox")
		pod.GenerateName = "download-"
		Expect(tenant.Create(ctx, pod)).To(Succeed())
		Eventually(ctx, reread(tenant, pod)).Should(HaveField("Status.Phase", BeElementOf(corev1.PodSucceeded, corev1.PodFailed)))
		return must(reread(tenant, pod)(ctx)).Status.Phase
	}

	BeforeAll(func(ctx context.Context) {
		if realLab.Flannel == "" {
			Skip("`make test-real FLANNEL=DIR` runs these")
		}
		Expect(theLab.Management.Platform.(*real.Platform).ImitateTunnel(ctx)).To(Succeed())
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "shop", Namespace: "tutorial"})
		tenant = must(cluster.AwaitTenant(ctx)).Client
		for _, name := range workers {
			worker := lab.RealWorker(func(vm *kubevirtv1.VirtualMachineSpec) {
				vm.Template.Spec.NodeSelector = map[string]string{corev1.LabelHostname: name}
			})
			worker.PreKubeadmCommands = []string{real.AwaitCNI}
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
	})

	It("makes Nodes ready that were not without it", func(ctx context.Context) {
		for _, name := range workers {
			Eventually(ctx, reread(tenant, &corev1.Node{ObjectMeta: named("", name)})).Should(HaveField("Status.Conditions", ContainElement(And(
				HaveField("Type", corev1.NodeReady), HaveField("Status", corev1.ConditionFalse), HaveField("Message", ContainSubstring("cni plugin not initialized"))))))
		}

		blocks := tutorialCommands()
		install := blocks[slices.IndexFunc(blocks, func(block string) bool { return strings.HasPrefix(block, "helm template flannel") })]
		script := withChart(filepath.Join(realLab.Flannel, "kube-flannel"), "clusterctl -n tutorial get kubeconfig shop > shop.kubeconfig\n", install)
		runInShell(ctx, script, lab.Environment(theLab.Management.APIServer))

		for _, name := range workers {
			Expect(must(cluster.AwaitMachine(ctx, name)).Node).To(report(corev1.NodeReady, corev1.ConditionTrue))
		}
	})

	It("carries pods' traffic between hosts, within the limits of an infra cluster's own tunnel", func(ctx context.Context) {
		Expect(tenant.Create(ctx, server)).To(Succeed())
		Eventually(ctx, reread(tenant, server)).Should(HaveField("Status.Phase", corev1.PodRunning))
		server = must(reread(tenant, server)(ctx))
		Expect(download(ctx)).To(Equal(corev1.PodSucceeded))
	})

	It("enforces the tenant's NetworkPolicies", func(ctx context.Context) {
		denyAll := &networkingv1.NetworkPolicy{ObjectMeta: named(metav1.NamespaceDefault, "deny-all")}
		Expect(tenant.Create(ctx, denyAll)).To(Succeed())
		Eventually(ctx, download).Should(Equal(corev1.PodFailed))
		Expect(tenant.Delete(ctx, denyAll)).To(Succeed())
		Eventually(ctx, download).Should(Equal(corev1.PodSucceeded))
	})
})

// scriptPod runs a script once, on the pod network.
func scriptPod(name, node, script string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: named(metav1.NamespaceDefault, name), Spec: corev1.PodSpec{
		NodeName: node, RestartPolicy: corev1.RestartPolicyNever,
		Containers: []corev1.Container{{Name: "script", Image: kubelet.BusyboxImage, Command: []string{"sh", "-c", script}}},
	}}
}
