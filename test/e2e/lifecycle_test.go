package e2e_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	kubevirtclient "kubevirt.io/client-go/kubevirt/typed/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// userdataOf returns the name of the Secret that a VM boots from.
func userdataOf(m lab.Machine) *corev1.Secret {
	GinkgoHelper()
	var volume kubevirtv1.Volume
	Expect(m.VM.Spec.Template.Spec.Volumes).To(ContainElement(HaveField("CloudInitConfigDrive", Not(BeNil())), &volume))
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: m.VM.Namespace, Name: volume.CloudInitConfigDrive.UserDataSecretRef.Name}}
}

// expectNothingLeft waits for the garbage collector to finish what the deletion of a machine began.
func expectNothingLeft(ctx context.Context, cluster *lab.Cluster, m lab.Machine) {
	GinkgoHelper()
	infra := cluster.Infra.Client
	Expect(lookUp(infra, m.VM)(ctx)).To(beNotFound())
	Expect(lookUp(infra, m.VMI)(ctx)).To(beNotFound())
	Eventually(ctx, lookUp(infra, userdataOf(m))).Should(beNotFound())
	for _, disk := range m.VM.Spec.DataVolumeTemplates {
		meta := metav1.ObjectMeta{Namespace: m.VM.Namespace, Name: disk.Name}
		Eventually(ctx, lookUp(infra, &cdiv1.DataVolume{ObjectMeta: meta})).Should(beNotFound())
		Eventually(ctx, lookUp(infra, &corev1.PersistentVolumeClaim{ObjectMeta: meta})).Should(beNotFound())
	}
}

var _ = Describe("A machine's life", Label("topology"), Ordered, ContinueOnFailure, func() {
	var (
		cluster *lab.Cluster
		vms     kubevirtclient.VirtualMachineInterface
		foreign *kubevirtv1.VirtualMachine
	)

	BeforeAll(func(ctx context.Context) {
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "life"})
		vms = cluster.Infra.KubeVirt.KubevirtV1().VirtualMachines(cluster.InfraNamespace)
		foreign = &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Name: "taken"}, Spec: lab.Worker{}.VirtualMachine()}
		foreign = must(vms.Create(ctx, foreign, metav1.CreateOptions{}))
		for _, name := range []string{"steady", "crashing", "removed", "paused", "drained", "taken"} {
			Expect(cluster.AddMachine(ctx, name, on(storage.ZoneA))).To(Succeed())
		}
	})

	It("gives the VM its own disk and the bootstrap data byte for byte, and reports its address", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "steady"))

		Expect(m.VM.Spec.DataVolumeTemplates).To(ConsistOf(HaveField("Name", "steady-disk-0")))
		bootstrap := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: m.Namespace, Name: *m.Spec.Bootstrap.DataSecretName}}
		Expect(reread(cluster.Infra.Client, userdataOf(m))(ctx)).To(
			HaveField("Data", HaveKeyWithValue("userdata", must(reread(management, bootstrap)(ctx)).Data["value"])))
		Expect(m.Status.Addresses).To(ContainElement(clusterv1.MachineAddress{Type: clusterv1.MachineInternalIP, Address: m.VMI.Status.Interfaces[0].IP}))
		Expect(m.Status.Addresses).NotTo(ContainElement(HaveField("Address", HavePrefix("fe80:"))))
	})

	It("comes back from a crash with the same labels, without its bootstrap Secret", func(ctx context.Context) {
		before := must(cluster.AwaitMachine(ctx, "crashing"))
		Expect(management.Delete(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Namespace: before.Namespace, Name: *before.Spec.Bootstrap.DataSecretName},
		})).To(Succeed())

		Expect(cluster.Infra.Platform.Crash(ctx, client.ObjectKeyFromObject(before.VM))).To(Succeed())

		Eventually(ctx, reread(cluster.Infra.Client, before.VMI)).Should(And(
			HaveField("UID", Not(Equal(before.VMI.UID))), HaveField("Status.Phase", kubevirtv1.Running)))
		after := must(cluster.AwaitMachine(ctx, "crashing"))
		Expect(after.VM.UID).To(Equal(before.VM.UID))
		expectPlacement(after, hosts.Region, hosts.ZoneA)
	})

	It("reports a VM that was deleted by hand, and does not rebuild it", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "removed"))

		Expect(vms.Delete(ctx, m.VM.Name, metav1.DeleteOptions{})).To(Succeed())

		// The reason alone also fits a VM that KubeVirt's finalizer still holds.
		Eventually(ctx, kubevirtMachine(cluster, m.Name)).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonVMDeleted, "not rebuilt"))
		Eventually(ctx, reread(management, m.Machine)).Should(
			haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionFalse, clusterv1.MachineNodeNotReadyReason))
		Expect(lookUp(cluster.Infra.Client, m.VM)(ctx)).To(beNotFound())
	})

	It("never touches someone else's VM of the same name", func(ctx context.Context) {
		Eventually(ctx, kubevirtMachine(cluster, "taken")).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonNameTaken))

		machine := must(cluster.Machine(ctx, "taken")).Machine
		Expect(management.Delete(ctx, machine)).To(Succeed())
		Eventually(ctx, lookUp(management, machine)).Should(beNotFound())

		Expect(vms.Get(ctx, foreign.Name, metav1.GetOptions{})).To(And(
			HaveField("UID", foreign.UID), HaveField("Spec", foreign.Spec), HaveField("Labels", BeEmpty()), HaveField("DeletionTimestamp", BeNil())))
	})

	It("holds even a deletion while the cluster is paused", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "paused"))
		pause := func(ctx context.Context, paused bool) {
			edit(ctx, management, must(cluster.Object(ctx)), func(c *clusterv1.Cluster) { c.Spec.Paused = &paused })
		}
		pause(ctx, true)
		DeferCleanup(pause, false)
		paused := haveCondition(clusterv1.PausedCondition, metav1.ConditionTrue, clusterv1.PausedReason)
		Eventually(ctx, cluster.KubevirtCluster).Should(paused)
		Eventually(ctx, kubevirtMachine(cluster, m.Name)).Should(paused)

		Expect(management.Delete(ctx, m.Machine)).To(Succeed())
		Expect(management.Delete(ctx, m.KubevirtMachine)).To(Succeed())

		// The deletion raises the generation, so a condition at that generation shows that Berth has seen it.
		generation := must(kubevirtMachine(cluster, m.Name)(ctx)).Generation
		Eventually(ctx, kubevirtMachine(cluster, m.Name)).Should(HaveField("Status.Conditions", ContainElement(And(
			HaveField("Type", clusterv1.PausedCondition), HaveField("ObservedGeneration", generation)))))
		Expect(vms.Get(ctx, m.VM.Name, metav1.GetOptions{})).To(HaveField("DeletionTimestamp", BeNil()))

		pause(ctx, false)
		Eventually(ctx, lookUp(management, m.KubevirtMachine)).Should(beNotFound())
		expectNothingLeft(ctx, cluster, m)
	})

	It("is drained and removed with all it had, also if the manager is down when that is asked", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "drained"))
		tenant := must(cluster.Tenant(ctx)).Client
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "app"}, Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: m.Node.Name, zoneKey: hosts.ZoneA},
			Containers:   []corev1.Container{{Name: "app", Image: "app"}},
		}}
		Expect(tenant.Create(ctx, pod)).To(Succeed())
		Eventually(ctx, reread(tenant, pod)).Should(HaveField("Status.Phase", corev1.PodRunning))

		theLab.Berth.Kill()
		Expect(management.Delete(ctx, m.Machine)).To(Succeed())
		Eventually(ctx, lookUp(tenant, pod)).Should(beNotFound())
		Expect(theLab.Berth.Start(ctx)).To(Succeed())

		Eventually(ctx, lookUp(management, m.Machine)).Should(beNotFound())
		Expect(lookUp(tenant, m.Node)(ctx)).To(beNotFound())
		expectNothingLeft(ctx, cluster, m)
	})
})
