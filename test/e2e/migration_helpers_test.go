package e2e_test

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

var firstHost = hosts.Name(hosts.ZoneA, 1)

// onFirstHost is a worker that runs on firstHost while that is open. Without a network, its pod network is bridged.
func onFirstHost(network func(*kubevirtv1.VirtualMachineSpec), classes ...string) lab.Worker {
	return lab.Worker{Classes: classes, VM: func(vm *kubevirtv1.VirtualMachineSpec) {
		lab.Preferring(firstHost)(vm)
		if network != nil {
			network(vm)
		}
	}}
}

func masquerade(vm *kubevirtv1.VirtualMachineSpec) {
	vm.Template.Spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	vm.Template.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
}

// startDrain runs `kubectl drain` in the background, and uncordons the host when the spec or the ordered container ends.
// Other specs' VMs share the host, so it evicts only the cluster's, and of those only what the selectors match.
func startDrain(cluster *lab.Cluster, host string, selectors ...string) <-chan error {
	selector := kubevirtv1.AppLabel + "=virt-launcher," + clusterv1.ClusterNameLabel + "=" + cluster.Name
	for _, more := range selectors {
		selector += "," + more
	}
	ctx, cancel := context.WithCancel(theLab.Context())
	finished := make(chan error, 1)
	go func() {
		defer close(finished)
		finished <- cluster.Drain(ctx, host, "--pod-selector="+selector)
	}()
	DeferCleanup(func(ctx context.Context) error {
		cancel()
		<-finished
		return cluster.Uncordon(ctx, host)
	})
	return finished
}

// migrate starts a migration as an operator would, and returns a function that reads its phase.
func migrate(ctx context.Context, cluster *lab.Cluster, vm string) func(context.Context) (kubevirtv1.VirtualMachineInstanceMigrationPhase, error) {
	GinkgoHelper()
	migrations := cluster.Infra.KubeVirt.KubevirtV1().VirtualMachineInstanceMigrations(cluster.InfraNamespace)
	name := must(migrations.Create(ctx, &kubevirtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: vm + "-"}, Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: vm},
	}, metav1.CreateOptions{})).Name
	return func(ctx context.Context) (kubevirtv1.VirtualMachineInstanceMigrationPhase, error) {
		migration, err := migrations.Get(ctx, name, metav1.GetOptions{})
		return migration.Status.Phase, err
	}
}

func migrationsOf(ctx context.Context, cluster *lab.Cluster, vm string) []kubevirtv1.VirtualMachineInstanceMigration {
	GinkgoHelper()
	migrations := cluster.Infra.KubeVirt.KubevirtV1().VirtualMachineInstanceMigrations(cluster.InfraNamespace)
	return must(migrations.List(ctx, metav1.ListOptions{LabelSelector: kubevirtv1.MigrationSelectorLabel + "=" + vm})).Items
}

func instanceOf(cluster *lab.Cluster, vm string) func(context.Context) (*kubevirtv1.VirtualMachineInstance, error) {
	return func(ctx context.Context) (*kubevirtv1.VirtualMachineInstance, error) {
		return cluster.Infra.KubeVirt.KubevirtV1().VirtualMachineInstances(cluster.InfraNamespace).Get(ctx, vm, metav1.GetOptions{})
	}
}

func haveReadyVolume(name string) types.GomegaMatcher {
	return HaveField("Status.VolumeStatus", ContainElement(And(HaveField("Name", name), HaveField("Phase", kubevirtv1.VolumeReady))))
}

func attachmentsOf(tenant client.Reader, volume lab.Volume) func(context.Context) ([]storagev1.VolumeAttachment, error) {
	return func(ctx context.Context) ([]storagev1.VolumeAttachment, error) {
		var list storagev1.VolumeAttachmentList
		err := tenant.List(ctx, &list)
		return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool { return *a.Spec.Source.PersistentVolumeName != volume.PV.Name }), err
	}
}

// plugByHand hot-plugs a volume named by-hand, past the bridge.
func plugByHand(ctx context.Context, cluster *lab.Cluster, vm, class string) {
	GinkgoHelper()
	const name = "by-hand"
	create(ctx, cluster.Infra.Client, &cdiv1.DataVolume{
		ObjectMeta: metav1.ObjectMeta{Namespace: cluster.InfraNamespace, Name: name}, Spec: on(class).VirtualMachine().DataVolumeTemplates[0].Spec,
	})
	Eventually(ctx, func() error {
		return cluster.Infra.KubeVirt.KubevirtV1().VirtualMachines(cluster.InfraNamespace).AddVolume(ctx, vm, &kubevirtv1.AddVolumeOptions{
			Name:         name,
			Disk:         &kubevirtv1.Disk{DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusSCSI}}},
			VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: name}},
		})
	}).Should(Succeed())
	Eventually(ctx, instanceOf(cluster, vm)).Should(haveReadyVolume(name))
}

func podOn(node, name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, Labels: map[string]string{"app": name}},
		Spec: corev1.PodSpec{
			NodeSelector: map[string]string{corev1.LabelHostname: node},
			Containers:   []corev1.Container{{Name: "app", Image: "app.invalid/image"}},
		},
	}
}

func runPod(ctx context.Context, tenant client.Client, pod *corev1.Pod) *corev1.Pod {
	GinkgoHelper()
	Expect(tenant.Create(ctx, pod)).To(Succeed())
	Eventually(ctx, reread(tenant, pod)).Should(HaveField("Status.Phase", corev1.PodRunning))
	return pod
}
