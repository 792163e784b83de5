package e2e_test

import (
	"context"
	"errors"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// runBerth runs a command of the binary, and returns its standard output and exit status.
func runBerth(ctx context.Context, args ...string) (string, int) {
	GinkgoHelper()
	cmd := exec.CommandContext(ctx, lab.Binary(), args...)
	cmd.Stderr = GinkgoWriter
	out, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		Expect(err).NotTo(HaveOccurred())
	}
	return string(out), cmd.ProcessState.ExitCode()
}

var _ = Describe("A remote-only manager", Label("remote-only"), Ordered, func() {
	var (
		local, remote *lab.Cluster
		credential    lab.Credential
	)
	doctor := func(ctx context.Context, cluster *lab.Cluster) (string, int) {
		return runBerth(ctx, "doctor", "--remote-only", "--kubeconfig", theLab.Management.Kubeconfig, "-n", cluster.Namespace)
	}

	BeforeAll(func(ctx context.Context) {
		local = hostedCluster(ctx, lab.ClusterSpec{Name: "once-local"})
		Expect(local.AddMachine(ctx, "old", lab.Worker{})).To(Succeed())
		credential = lab.Credential{Infra: external(), Namespace: "only-remote-vms", Secret: client.ObjectKey{Namespace: "remote", Name: "infra"}}
		Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
		remote = hostedCluster(ctx, lab.ClusterSpec{Name: "remote", Credential: &credential})
		must(local.AwaitMachine(ctx, "old"))

		binding := must(reread(management, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "berth-local-infra"}})(ctx))
		subjects := binding.Subjects
		edit(ctx, management, binding, func(b *rbacv1.ClusterRoleBinding) { b.Subjects = nil })
		DeferCleanup(func(ctx context.Context) error {
			edit(ctx, management, binding, func(b *rbacv1.ClusterRoleBinding) { b.Subjects = subjects })
			return theLab.Berth.Restart(ctx)
		})
		Expect(theLab.Berth.Restart(ctx, "--remote-only")).To(Succeed())
	})

	It("serves a cluster through the credential that `berth credentials` prints", func(ctx context.Context) {
		Expect(remote.AddMachine(ctx, "first", on(storage.ZoneA))).To(Succeed())
		expectPlacement(must(remote.AwaitMachine(ctx, "first")), hosts.Region, hosts.ZoneA)
		Expect(remote.StartDriver(ctx)).To(Succeed())
		Eventually(ctx, classesOf(remote)).Should(HaveKey(storage.ZoneA))
		Eventually(ctx, remote.Bridge).Should(haveCondition(infrav1.CredentialsReadyCondition, metav1.ConditionTrue, infrav1.ReasonIssued))
	})

	It("refuses a cluster without a credential, and does not take its VMs for gone", func(ctx context.Context) {
		refused := haveCondition(infrav1.InfraReachableCondition, metav1.ConditionFalse, infrav1.ReasonCredentialMissing, "--remote-only")
		Eventually(ctx, local.KubevirtCluster).Should(refused)
		Eventually(ctx, kubevirtMachine(local, "old")).Should(And(refused, haveCondition(clusterv1.ReadyCondition, metav1.ConditionTrue, clusterv1.ReadyReason)))
	})

	It("attaches a volume through the credential that `berth credentials --for bridge` prints", func(ctx context.Context) {
		own := lab.Credential{Infra: external(), Namespace: credential.Namespace, Secret: client.ObjectKey{Namespace: remote.Namespace, Name: "bridge"}}
		Expect(theLab.IssueCredential(ctx, own, "bridge")).To(Succeed())
		edit(ctx, management, must(remote.Bridge(ctx)), func(b *infrav1.StorageBridge) {
			b.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: own.Secret.Name}
		})
		Eventually(ctx, remote.Bridge).Should(haveCondition(infrav1.CredentialsReadyCondition, metav1.ConditionTrue, infrav1.ReasonSupplied))
		Expect(remote.AwaitDriver(ctx)).To(Succeed())
		volume := must(remote.AddVolume(ctx, "data", storage.ZoneA, "first"))
		Expect(affinityOf(volume.PV, zoneKey)).To(ConsistOf(hosts.ZoneA))
		storageUserOf(ctx, remote).remove(ctx, volume.Pod, volume.Claim)
		Eventually(ctx, lookUp(external().Client, volume.DataVolume)).Should(beNotFound())
	})

	It("has `berth doctor` pass what works, and name the remedy for what does not", func(ctx context.Context) {
		out, status := doctor(ctx, remote)
		Expect(status).To(BeZero(), out)
		Expect(out).To(And(ContainSubstring("Infra: Secret remote/infra"), ContainSubstring("Infra: Secret remote/bridge"), Not(ContainSubstring("may not"))))
		Expect(out).To(And(ContainSubstring("has every permission"), ContainSubstring("can be hot-plugged"), ContainSubstring("hosts are in 3 zones")))
		Expect(out).To(And(
			ContainSubstring("ok      KubeVirt is v1."), ContainSubstring("ok      CDI is v1."), ContainSubstring("ok      Cluster API is v1."),
			Not(ContainSubstring("cannot tell")), Not(ContainSubstring("tested only")), Not(ContainSubstring("not supported"))))

		Expect(external().Platform.SetFeatureGates(ctx)).To(Succeed())
		DeferCleanup(external().Platform.ResetFeatureGates)
		create(ctx, external().Client, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "nowhere", Labels: map[string]string{"kubevirt.io/schedulable": "false"}}})
		edit(ctx, external().Client, must(reread(external().Client, &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: credential.Namespace, Name: "berth-manager"}})(ctx)),
			func(role *rbacv1.Role) { role.Rules = role.Rules[:len(role.Rules)-1] })
		out, status = doctor(ctx, remote)
		Expect(status).To(Equal(1))
		Expect(out).To(And(ContainSubstring("remedy: add HotplugVolumes"), ContainSubstring("have no zone"), ContainSubstring("may not: update virtualmachine")))

		Expect(external().Platform.SetFeatureGates(ctx, "HotplugVolumes")).To(Succeed())
		edit(ctx, external().Client, &corev1.Node{ObjectMeta: named("", "nowhere")}, func(host *corev1.Node) { host.Labels = map[string]string{zoneKey: hosts.ZoneA} })
		Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
		Eventually(ctx, func() string { out, status = doctor(ctx, remote); return out }).Should(
			And(ContainSubstring("can be hot-plugged"), ContainSubstring("hosts are in 3 zones"), Not(ContainSubstring("may not"))))

		out, status = doctor(ctx, local)
		Expect(status).To(Equal(1))
		Expect(out).To(ContainSubstring("set infraClusterSecretRef"))
	})

	It("holds a deletion while the credential leads elsewhere, and ends it with a rotated one", func(ctx context.Context) {
		m := must(remote.AwaitMachine(ctx, "first"))
		edit(ctx, management, must(remote.Bridge(ctx)), func(b *infrav1.StorageBridge) { b.Spec.InfraClusterSecretRef = nil })
		Expect(theLab.IssueCredential(ctx, lab.Credential{Infra: theLab.Management, Namespace: credential.Namespace, Secret: credential.Secret}, "manager")).To(Succeed())
		changed := func(kind string) OmegaMatcher {
			return haveCondition(kind, metav1.ConditionFalse, infrav1.ReasonInfraChanged)
		}
		Eventually(ctx, kubevirtMachine(remote, "first")).Should(changed(infrav1.InfraReachableCondition))
		Eventually(ctx, remote.Bridge).Should(changed(infrav1.InfraReachableCondition))

		Expect(remote.AddMachine(ctx, "second", lab.Worker{})).To(Succeed())
		Expect(management.Delete(ctx, m.Machine)).To(Succeed())
		Eventually(ctx, kubevirtMachine(remote, "second")).Should(changed(clusterv1.ReadyCondition))
		Eventually(ctx, kubevirtMachine(remote, "first")).Should(changed(clusterv1.ReadyCondition))
		Expect(theLab.Management.KubeVirt.KubevirtV1().VirtualMachines(credential.Namespace).List(ctx, metav1.ListOptions{})).To(HaveField("Items", BeEmpty()))

		Expect(theLab.IssueCredential(ctx, credential, "manager")).To(Succeed())
		Eventually(ctx, lookUp(management, m.Machine)).Should(beNotFound())
		expectNothingLeft(ctx, remote, m)
		must(remote.AwaitMachine(ctx, "second"))
	})
})
