package e2e_test

import (
	"context"
	"net/http"
	"os/exec"
	"sync/atomic"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func share(ctx context.Context, credential client.ObjectKey, with string) {
	GinkgoHelper()
	edit(ctx, management, &corev1.Secret{ObjectMeta: named(credential.Namespace, credential.Name)}, func(secret *corev1.Secret) {
		secret.Annotations = map[string]string{infrav1.SharedWithAnnotation: with}
	})
}

// asReader runs a command with an account that can read everything, and fails the spec if it tries a write.
func asReader(ctx context.Context, args ...string) (string, int) {
	GinkgoHelper()
	everything := []string{"*"}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{GenerateName: "reader-"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: everything, Resources: everything, Verbs: []string{"get", "list", "watch"}},
	}}
	create(ctx, management, role)
	create(ctx, management, &rbacv1.ClusterRoleBinding{
		ObjectMeta: named("", role.Name), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: role.Name}},
	})
	config := rest.CopyConfig(theLab.Management.Config)
	config.Impersonate.UserName = role.Name
	var writes atomic.Int32
	proxy := testenv.NewProxy(GinkgoTB(), config, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodGet {
			writes.Add(1)
		}
		server.ServeHTTP(w, r)
	})
	output, status := runBerth(ctx, append(args, "--kubeconfig", must(theLab.WriteFile(role.Name, proxy.Kubeconfig)))...)
	Expect(writes.Load()).To(BeZero())
	return output, status
}

var _ = Describe("A namespace with a tenant's volumes", Label("safety"), Ordered, func() {
	var (
		user storageUser
		kept []lab.Volume
	)
	deleteNamespace := func(ctx context.Context) (string, error) {
		output, err := exec.CommandContext(ctx, controlplane.Tool("kubectl"), "--kubeconfig", theLab.Management.Kubeconfig, "--cache-dir", GinkgoT().TempDir(),
			"delete", "namespace", user.Namespace, "--wait=false").CombinedOutput()
		return string(output), err
	}

	BeforeAll(func(ctx context.Context) {
		user = storageUserOf(ctx, hostedCluster(ctx, lab.ClusterSpec{Name: "guarded"}))
		Expect(user.StartDriver(ctx)).To(Succeed())
		Expect(user.AddMachine(ctx, "worker", lab.Worker{})).To(Succeed())
		must(user.AwaitMachine(ctx, "worker"))
		Expect(user.AwaitDriver(ctx)).To(Succeed())
		for _, name := range []string{"first", "second"} {
			kept = append(kept, must(user.AddVolume(ctx, name, storage.Replicated, "worker")))
		}
	})

	It("shows their use, and gives a claim over the limit the figures", func(ctx context.Context) {
		edit(ctx, management, must(user.Bridge(ctx)), func(bridge *infrav1.StorageBridge) { bridge.Spec.Limits.Storage = new(resource.MustParse("10Gi")) })
		Eventually(ctx, user.Bridge).Should(HaveField("Status.Usage.Classes", ConsistOf(And(
			HaveField("InfraClass", BeEquivalentTo(storage.Replicated)), HaveField("Amounts.Storage.String()", "2Gi")))))
		// The running controller gets the limit a moment later, and a claim that came first would be granted.
		Eventually(ctx, func(g Gomega) {
			g.Expect(listIn[corev1.ConfigMapList](ctx, management, user.Namespace).Items).To(ContainElement(HaveField("Data", ContainElement(ContainSubstring(`"10Gi"`)))))
		}).Should(Succeed())
		replaceDriverPods(ctx, user.Cluster)

		claim := lab.Claim("greedy", storage.Replicated)
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("15Ti")
		user.add(ctx, claim)
		user.expectWarning(ctx, claim.Name, "ResourceExhausted desc = over the cluster's limits: the StorageBridge's limit of storage is 10Gi, with 2Gi in use and 15Ti more")
	})

	It("cannot be deleted while they are to be kept, also while the manager is down", func(ctx context.Context) {
		for _, volume := range kept {
			user.retainPV(ctx, volume)
			Eventually(ctx, reread(management, volume.DataVolume)).Should(haveRecord(HaveField("Disposable", false)))
		}
		Expect(user.Bridge(ctx)).To(haveCondition(infrav1.NamespaceGuardedCondition, metav1.ConditionTrue, infrav1.ReasonGuarded))
		theLab.Berth.Kill()
		DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })

		output, err := deleteNamespace(ctx)
		Expect(err).To(HaveOccurred())
		Expect(output).To(And(ContainSubstring(kept[0].DataVolume.Name), ContainSubstring(kept[1].DataVolume.Name), ContainSubstring("berth volumes delete")))
	})

	It("goes by the way that the refusal names", func(ctx context.Context) {
		Expect(user.Cluster.Delete(ctx)).To(Succeed())
		_, err := deleteNamespace(ctx)
		Expect(err).To(HaveOccurred())
		_, status := runBerth(ctx, "volumes", "delete", "--kubeconfig", theLab.Management.Kubeconfig, kept[0].DataVolume.Name, kept[1].DataVolume.Name)
		Expect(status).To(BeZero())
		Eventually(ctx, deleteNamespace).Should(ContainSubstring("deleted"))
	})
})

// replaceDriverPods returns once the CSI controller has been started anew, and so has the current policy.
func replaceDriverPods(ctx context.Context, cluster *lab.Cluster) {
	GinkgoHelper()
	for _, pod := range listIn[corev1.PodList](ctx, management, cluster.Namespace).Items {
		if pod.Labels[infrav1.BridgeLabel] != "" {
			Expect(management.Delete(ctx, &pod)).To(Succeed())
			Eventually(ctx, lookUp(management, &pod)).Should(beNotFound())
		}
	}
}

var _ = Describe("A cluster on another namespace's credential", Label("safety"), Ordered, func() {
	var (
		cluster    *lab.Cluster
		credential lab.Credential
	)
	vms := func(ctx context.Context) []kubevirtv1.VirtualMachine {
		return listIn[kubevirtv1.VirtualMachineList](ctx, credential.Infra.Client, credential.Namespace).Items
	}

	BeforeAll(func(ctx context.Context) {
		credential = lab.Credential{Infra: external(), Namespace: "borrowed-vms", Secret: client.ObjectKey{Namespace: "capk-system", Name: "borrowed"}}
		Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
		cluster = must(theLab.CreateHostedCluster(ctx, lab.ClusterSpec{Name: "borrower", Credential: &credential}))
		Expect(cluster.AddMachine(ctx, "worker", lab.Worker{})).To(Succeed())
	})

	It("gets nothing without a grant, which doctor names", func(ctx context.Context) {
		Eventually(ctx, cluster.KubevirtCluster).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonCredentialRefused, infrav1.SharedWithAnnotation))
		output, status := asReader(ctx, "doctor", "-n", cluster.Namespace)
		Expect(output).To(ContainSubstring("Secret capk-system/borrowed is not shared with the namespaces that use it: borrower"))
		Expect(status).To(Equal(1))
		Expect(vms(ctx)).To(BeEmpty())
	})

	It("gets its machine with one", func(ctx context.Context) {
		share(ctx, credential.Secret, "other,borrow*")
		Eventually(ctx, vms).Should(HaveLen(1))
		Eventually(ctx, kubevirtMachine(cluster, "worker")).Should(HaveField("Status.Ready", true))
	})

	It("keeps its VM when the grant is withdrawn, and can still be deleted with its namespace", func(ctx context.Context) {
		share(ctx, credential.Secret, "other")
		Eventually(ctx, kubevirtMachine(cluster, "worker")).Should(And(HaveField("Status.Ready", true),
			haveCondition(infrav1.InfraReachableCondition, metav1.ConditionFalse, infrav1.ReasonCredentialRefused)))
		Expect(vms(ctx)).To(HaveLen(1))

		namespace := &corev1.Namespace{ObjectMeta: named("", cluster.Namespace)}
		DeferCleanup(must(cluster.AwaitTenant(ctx)).Halt)
		Expect(management.Delete(ctx, namespace)).To(Succeed())
		Eventually(ctx, lookUp(management, namespace)).Should(beNotFound())
		Expect(vms(ctx)).To(BeEmpty())
		Eventually(ctx, reread(management, &corev1.Secret{ObjectMeta: named(credential.Secret.Namespace, credential.Secret.Name)})).Should(HaveField("Finalizers", BeEmpty()))
	})
})

var _ = Describe("A cluster on an external infra cluster", Label("safety"), Ordered, func() {
	var cluster *lab.Cluster
	BeforeAll(func(ctx context.Context) {
		cluster = externalCluster(ctx, "far-safety")
		Expect(cluster.AddMachine(ctx, "worker", lab.Worker{})).To(Succeed())
		must(cluster.AwaitMachine(ctx, "worker"))
	})

	It("is examined and planned by an account that can only read", func(ctx context.Context) {
		// The manager would have labelled the Secret already.
		theLab.Berth.Kill()
		DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })
		edit(ctx, management, must(reread(management, &corev1.Secret{ObjectMeta: named(cluster.Namespace, "infra")})(ctx)), func(secret *corev1.Secret) { secret.Labels = nil })

		output, _ := asReader(ctx, "doctor", "-n", cluster.Namespace)
		Expect(output).To(And(ContainSubstring("the credential has every permission"), ContainSubstring("volumes that are to be kept cannot be deleted")))
		output, status := asReader(ctx, "plan", "-n", cluster.Namespace)
		Expect(output).To(ContainSubstring("KubevirtMachine/worker"))
		Expect(status).To(BeZero())
	})

	It("reports a revoked token once a request is refused", func(ctx context.Context) {
		Eventually(ctx, kubevirtMachine(cluster, "worker")).Should(haveCondition(infrav1.InfraReachableCondition, metav1.ConditionTrue, infrav1.ReasonConnected))
		secret := must(reread(management, &corev1.Secret{ObjectMeta: named(cluster.Namespace, "infra")})(ctx))
		revoked := must(client.New(must(clientcmd.RESTConfigFromKubeConfig(secret.Data["kubeconfig"])), client.Options{}))
		token := &corev1.Secret{ObjectMeta: named(cluster.InfraNamespace, "berth-manager")}
		Expect(cluster.Infra.Client.Delete(ctx, token)).To(Succeed())
		Eventually(ctx, lookUp(revoked, token)).Should(MatchError(Or(ContainSubstring("Unauthorized"), ContainSubstring("provide credentials"))))

		Expect(cluster.AddMachine(ctx, "late", lab.Worker{})).To(Succeed())
		Eventually(ctx, kubevirtMachine(cluster, "worker")).Should(haveCondition(infrav1.InfraReachableCondition, metav1.ConditionFalse, infrav1.ReasonCredentialInvalid))
		Expect(theLab.IssueCredential(ctx, *externalCredential(cluster.Name), "manager")).To(Succeed())
		must(cluster.AwaitMachine(ctx, "late"))
	})

	It("strands no VM when its namespace is deleted, though no bridge was deployed", func(ctx context.Context) {
		namespace := &corev1.Namespace{ObjectMeta: named("", cluster.Namespace)}
		DeferCleanup(must(cluster.Tenant(ctx)).Halt)
		Expect(management.Delete(ctx, &corev1.Secret{ObjectMeta: named(cluster.Namespace, "infra")})).To(Succeed())
		Expect(management.Delete(ctx, namespace)).To(Succeed())
		Eventually(ctx, lookUp(management, namespace)).Should(beNotFound())
		Expect(listIn[kubevirtv1.VirtualMachineList](ctx, cluster.Infra.Client, cluster.InfraNamespace).Items).To(BeEmpty())
	})
})
