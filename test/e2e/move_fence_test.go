package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// strandedName is that of a worker, its host, its claim and its StatefulSet.
const strandedName = "stranded"

// createStrandable makes a cluster on the external infra with a second worker, whose host may fail.
func createStrandable(ctx context.Context) *lab.Cluster {
	GinkgoHelper()
	const name = "flavor-fenced"
	credential := externalCredential(name)
	credential.Secret.Name = "infra-credential"
	Expect(theLab.IssueCredential(ctx, *credential, "manager")).To(Succeed())
	addHosts(ctx, external(), strandedName)
	cluster := createFlavor(ctx, "external-infra", lab.ClusterSpec{Name: name, Credential: credential})
	Expect(cluster.AddMachine(ctx, strandedName, lab.Worker{Classes: []string{storage.Replicated}, VM: lab.PinnedTo(strandedName)})).To(Succeed())
	Expect(cluster.StartDriver(ctx)).To(Succeed())
	return cluster
}

func expectFenceToSurviveMove(ctx context.Context, cluster *lab.Cluster, second *lab.ManagementCluster) {
	GinkgoHelper()
	must(cluster.AwaitMachines(ctx, 3, nil))
	Expect(cluster.AwaitDriver(ctx)).To(Succeed())
	user, infra, stranded := storageUserOf(ctx, cluster), cluster.Infra, must(cluster.Machine(ctx, strandedName))
	spare := must(cluster.AwaitMachines(ctx, 1, lab.InDeployment(cluster.Name+"-md-0")))[0].Name
	user.add(ctx, lab.Claim(strandedName, storage.Replicated), lab.StatefulSet(strandedName, strandedName, spare))
	Expect(user.AwaitStatefulPod(ctx, strandedName, strandedName)).To(Succeed())
	volume := must(user.Volume(ctx, strandedName))
	inscribe(volume, "before the move")
	expectOneWriter(infra)

	// Without the VMI, only Berth's record tells that the guest may still write.
	loseHost(ctx, cluster, strandedName, stranded)
	Expect(infra.ForceDeletePods(ctx, cluster.InfraNamespace, strandedName)).To(Succeed())
	Eventually(ctx, reread(infra.Client, stranded.VMI)).Should(beInPhase(kubevirtv1.Failed))
	remove(ctx, infra.Client, stranded.VMI)
	Eventually(ctx, lookUp(infra.Client, stranded.VMI)).Should(beNotFound())
	Expect(silenceNode(ctx, user.Client, strandedName, 0)).To(Succeed())

	move(ctx, cluster, second)

	machine := reread(second.Client, stranded.KubevirtMachine)
	Eventually(ctx, machine).Should(awaitFencing(infrav1.ReasonHostNotReady, "host "+strandedName))
	drivers := func() []appsv1.Deployment {
		return listIn[appsv1.DeploymentList](ctx, second.Client, cluster.Namespace).Items
	}
	Eventually(ctx, drivers).Should(HaveLen(1))
	defer must(second.RunDriver(ctx, drivers()[0])).Stop()

	byHand := &storagev1.VolumeAttachment{ObjectMeta: named("", "by-hand"), Spec: must(attachmentsOf(user, volume)(ctx))[0].Spec}
	byHand.Spec.NodeName = spare
	user.add(ctx, byHand)
	Eventually(ctx, reread(user, byHand)).Should(HaveField("Status.AttachError", HaveValue(HaveField("Message", ContainSubstring("host stranded is not ready")))))
	user.remove(ctx, byHand)
	Expect(user.hotplugged(spare)(ctx)).To(BeEmpty())
	Expect(lookUp(infra.Client, stranded.VMI)(ctx)).To(beNotFound())
	Expect(reread(user, stranded.Node)(ctx)).NotTo(beOutOfService())

	By("fencing the host")
	Expect(infra.Platform.PowerOffHost(ctx, strandedName)).To(Succeed())
	Expect(infra.SetOutOfService(ctx, strandedName, true)).To(Succeed())
	Eventually(ctx, machine).Should(beFenced(infrav1.ReasonHostOutOfService))
	Eventually(ctx, reread(user, stranded.Node)).Should(beOutOfService())
	Eventually(ctx, user.hotplugged(spare)).Should(ConsistOf(volume.DataVolume.Name))
	Eventually(ctx, func(ctx context.Context) []corev1.Pod {
		return listIn[corev1.PodList](ctx, user, metav1.NamespaceDefault).Items
	}).Should(
		ConsistOf(And(HaveField("Spec.NodeName", spare), HaveField("Status.Phase", corev1.PodRunning))))
	Expect(volume.Inscription()).To(Equal("before the move"))

	// It goes while the story goes on.
	Expect(second.Client.Delete(ctx, &clusterv1.Cluster{ObjectMeta: named(cluster.Namespace, cluster.Name)})).To(Succeed())
}
