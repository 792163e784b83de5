package e2e_test

import (
	"context"
	"maps"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const autoscalerLabels = "capacity.cluster-autoscaler.kubernetes.io/labels"

func thePool(cluster *lab.Cluster) *clusterv1.MachineDeployment {
	return &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "pool"}}
}

func editPool(ctx context.Context, cluster *lab.Cluster, change func(*clusterv1.MachineDeployment)) {
	GinkgoHelper()
	edit(ctx, management, must(reread(management, thePool(cluster))(ctx)), change)
}

func scale(ctx context.Context, cluster *lab.Cluster, replicas int32) []lab.Machine {
	GinkgoHelper()
	editPool(ctx, cluster, func(d *clusterv1.MachineDeployment) { d.Spec.Replicas = &replicas })
	return must(cluster.AwaitMachines(ctx, int(replicas), lab.InDeployment("pool")))
}

// expectNoMachinesLeft looks at whole kinds, so that it also finds what no machine knew of.
func expectNoMachinesLeft(ctx context.Context, cluster *lab.Cluster) {
	GinkgoHelper()
	expectNone := func(c client.Client, list client.ObjectList, options ...client.ListOption) {
		Eventually(ctx, func(ctx context.Context) (int, error) {
			err := c.List(ctx, list, options...)
			return meta.LenList(list), err
		}).Should(BeZero(), "%T", list)
	}
	inInfra := client.InNamespace(cluster.InfraNamespace)
	for _, list := range []client.ObjectList{
		&kubevirtv1.VirtualMachineList{}, &kubevirtv1.VirtualMachineInstanceList{}, &cdiv1.DataVolumeList{}, &corev1.PersistentVolumeClaimList{},
	} {
		expectNone(cluster.Infra.Client, list, inInfra)
	}
	expectNone(cluster.Infra.Client, &corev1.PodList{}, inInfra, client.HasLabels{kubevirtv1.AppLabel})
	expectNone(cluster.Infra.Client, &corev1.SecretList{}, inInfra, client.HasLabels{infrav1.MachineNameLabel})
	expectNone(management, &infrav1.KubevirtMachineList{}, client.InNamespace(cluster.Namespace))
	for _, list := range []client.ObjectList{&corev1.NodeList{}, &storagev1.VolumeAttachmentList{}} {
		expectNone(must(cluster.Tenant(ctx)).Client, list)
	}
}

var _ = Describe("A MachineDeployment", Label("scaling"), Ordered, func() {
	var cluster *lab.Cluster

	BeforeAll(func(ctx context.Context) {
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "scaling"})
		Expect(cluster.AddDeployment(ctx, "pool", 0, on(storage.ZoneA))).To(Succeed())
	})

	It("tells cluster-autoscaler its capacity and zone while it has no machine", func(ctx context.Context) {
		editPool(ctx, cluster, func(d *clusterv1.MachineDeployment) {
			metav1.SetMetaDataAnnotation(&d.ObjectMeta, autoscalerLabels, "team=data")
		})
		Eventually(ctx, reread(management, thePool(cluster))).Should(HaveField("Annotations",
			HaveKeyWithValue(autoscalerLabels, "team=data,"+regionKey+"="+hosts.Region+","+zoneKey+"="+hosts.ZoneA)))
		Eventually(ctx, reread(management, &infrav1.KubevirtMachineTemplate{ObjectMeta: thePool(cluster).ObjectMeta})).Should(
			HaveField("Status.Capacity", Equal(corev1.ResourceList{
				"cpu": resource.MustParse("2"), "memory": resource.MustParse("4Gi"), "ephemeral-storage": resource.MustParse("10Gi"),
			})))
	})

	It("goes from 0 to 30 and back, and leaves nothing behind", func(ctx context.Context) {
		for _, m := range scale(ctx, cluster, 30) {
			expectPlacement(m, hosts.Region, hosts.ZoneA)
		}
		scale(ctx, cluster, 0)
		expectNoMachinesLeft(ctx, cluster)
	})

	It("has promised every resource that a Node offers", func(ctx context.Context) {
		offered := scale(ctx, cluster, 1)[0].Node.Status.Capacity
		delete(offered, corev1.ResourcePods) // cluster-autoscaler assumes 110.
		promised := must(reread(management, &infrav1.KubevirtMachineTemplate{ObjectMeta: thePool(cluster).ObjectMeta})(ctx)).Status.Capacity
		Expect(slices.Collect(maps.Keys(promised))).To(ConsistOf(slices.Collect(maps.Keys(offered))))
	})

	It("puts its machines on different hosts", func(ctx context.Context) {
		// The ballast makes the other host the fuller one, which the scheduler would avoid but for the preference.
		first := scale(ctx, cluster, 1)[0]
		other := hosts.Name(hosts.ZoneA, 1)
		if other == first.Host.Name {
			other = hosts.Name(hosts.ZoneA, 2)
		}
		ballast := lab.Worker{VM: selecting(corev1.LabelHostname, other)}.VirtualMachine()
		ballast.Template.Spec.Domain.Memory.Guest = new(resource.MustParse("32Gi"))
		vm := &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "ballast"}, Spec: ballast}
		create(ctx, management, vm)
		Eventually(ctx, reread(management, vm)).Should(HaveField("Status.Ready", true))

		machines := scale(ctx, cluster, 2)
		Expect(machines[0].Host.Name).NotTo(Equal(machines[1].Host.Name))
	})

	It("rolls over to a class in another zone, and leaves nothing behind but the tenant's volume", func(ctx context.Context) {
		old := scale(ctx, cluster, 2)
		Expect(cluster.StartDriver(ctx)).To(Succeed())
		user, volume := storageUserOf(ctx, cluster), must(cluster.AddVolume(ctx, "data", "", ""))
		inscribe(volume, "outlives its workers")
		Expect(cluster.AddTemplate(ctx, "pool-b", on(storage.ZoneB))).To(Succeed())
		editPool(ctx, cluster, func(d *clusterv1.MachineDeployment) { d.Spec.Template.Spec.InfrastructureRef.Name = "pool-b" })

		for _, m := range old {
			Eventually(ctx, lookUp(management, m.Machine)).Should(beNotFound())
			expectNothingLeft(ctx, cluster, m)
		}
		for _, m := range scale(ctx, cluster, 2) {
			expectPlacement(m, hosts.Region, hosts.ZoneB)
		}
		Expect(reread(management, thePool(cluster))(ctx)).To(HaveField("Annotations", HaveKeyWithValue(autoscalerLabels, HaveSuffix(hosts.ZoneB))))

		user.replacePod(ctx, "data", "")
		volume = must(cluster.AwaitVolume(ctx, "data"))
		Expect(inscriptionOf(volume)).To(Equal("outlives its workers"))
		user.remove(ctx, volume.Pod, volume.Claim)
		user.expectGone(ctx, volume)
		scale(ctx, cluster, 0)
		expectNoMachinesLeft(ctx, cluster)
	})
})

var _ = Describe("A MachineDeployment on external infra", Label("scaling"), Ordered, func() {
	var cluster *lab.Cluster

	BeforeAll(func(ctx context.Context) {
		cluster = externalCluster(ctx, "far-scaling")
		instancetype := &instancetypev1.VirtualMachineClusterInstancetype{ObjectMeta: metav1.ObjectMeta{Name: "medium"}}
		instancetype.Spec.CPU.Guest, instancetype.Spec.Memory.Guest = 4, resource.MustParse("8Gi")
		create(ctx, external().Client, instancetype)
		Expect(cluster.AddDeployment(ctx, "pool", 2, lab.Worker{Classes: []string{storage.ZoneC}, VM: func(vm *kubevirtv1.VirtualMachineSpec) {
			vm.Instancetype = &kubevirtv1.InstancetypeMatcher{Name: instancetype.Name}
			vm.Template.Spec.Domain.CPU, vm.Template.Spec.Domain.Memory = nil, nil
		}})).To(Succeed())
	})

	It("takes its capacity from an instancetype", func(ctx context.Context) {
		Eventually(ctx, reread(management, &infrav1.KubevirtMachineTemplate{ObjectMeta: thePool(cluster).ObjectMeta})).Should(
			HaveField("Status.Capacity", Equal(corev1.ResourceList{
				"cpu": resource.MustParse("4"), "memory": resource.MustParse("8Gi"), "ephemeral-storage": resource.MustParse("10Gi"),
			})))
	})

	It("shows a stopped VM, and recovers with it", func(ctx context.Context) {
		m := scale(ctx, cluster, 2)[0]
		vms := external().KubeVirt.KubevirtV1().VirtualMachines(cluster.InfraNamespace)
		Expect(vms.Stop(ctx, m.VM.Name, &kubevirtv1.StopOptions{})).To(Succeed())
		Eventually(ctx, reread(management, m.Machine)).Should(
			haveCondition(clusterv1.MachineInfrastructureReadyCondition, metav1.ConditionFalse, infrav1.ReasonVMStopped))

		Expect(vms.Start(ctx, m.VM.Name, &kubevirtv1.StartOptions{})).To(Succeed())
		Eventually(ctx, reread(management, m.Machine)).Should(
			haveCondition(clusterv1.MachineInfrastructureReadyCondition, metav1.ConditionTrue, clusterv1.ReadyReason))
	})

	It("has a MachineHealthCheck replace a machine whose VM is lost", func(ctx context.Context) {
		lost := scale(ctx, cluster, 2)[0]
		check := &clusterv1.MachineHealthCheck{ObjectMeta: thePool(cluster).ObjectMeta}
		check.Spec.ClusterName, check.Spec.Selector.MatchLabels = cluster.Name, map[string]string{"checked": "true"}
		check.Spec.Checks.UnhealthyMachineConditions = []clusterv1.UnhealthyMachineCondition{
			{Type: clusterv1.MachineInfrastructureReadyCondition, Status: metav1.ConditionFalse, TimeoutSeconds: new(int32(0))},
		}
		// Without a timeout the check would also take a machine that is still booting, so it covers this one alone.
		edit(ctx, management, lost.Machine, func(m *clusterv1.Machine) { m.Labels["checked"] = "true" })
		create(ctx, management, check)

		Expect(external().KubeVirt.KubevirtV1().VirtualMachines(cluster.InfraNamespace).Delete(ctx, lost.VM.Name, metav1.DeleteOptions{})).To(Succeed())
		Eventually(ctx, lookUp(management, lost.Machine)).Should(beNotFound())
		Expect(scale(ctx, cluster, 2)).NotTo(ContainElement(HaveField("Name", lost.Name)))
	})

	It("scales to zero, and leaves nothing behind", func(ctx context.Context) {
		scale(ctx, cluster, 0)
		expectNoMachinesLeft(ctx, cluster)
	})
})
