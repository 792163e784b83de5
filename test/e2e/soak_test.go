package e2e_test

import (
	"context"
	"flag"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
	"github.com/capi-berth/berth/test/soak"
)

var (
	soakFaults = flag.Int("soak.faults", 25, "how many faults the soak injects")
	soakSeed   = flag.Uint64("soak.seed", 1, "the seed of the soak")
)

var _ = Describe("Under faults,", Label("soak"), Ordered, func() {
	var run *soak.Soak

	BeforeAll(func(ctx context.Context) {
		var err error
		run, err = soak.Start(ctx, theLab, external(), *soakSeed, GinkgoWriter)
		DeferCleanup(run.Stop)
		Expect(err).NotTo(HaveOccurred())
	})

	It("no volume, VM, label or class is harmed", func(ctx context.Context) {
		repeat := fmt.Sprintf(`make test-e2e LABEL=soak ARGS="-soak.seed=%d -soak.faults=%d"`, *soakSeed, *soakFaults)
		Expect(run.Run(ctx, *soakFaults)).To(Succeed(), repeat)
		AddReportEntry(repeat, run.Summary())
	})

	// Each violation is planted in the real clusters.
	DescribeTable("the checker finds", func(ctx context.Context, rule error, plant func(context.Context, *lab.Cluster, lab.Machine, lab.Volume)) {
		Expect(run.Check(ctx)).To(Or(Succeed(), Not(MatchError(rule))))
		cluster, volume := run.Sample()
		plant(ctx, cluster, must(cluster.Machines(ctx, lab.InDeployment(cluster.Name+"-zonal")))[0], volume)
		Eventually(ctx, run.Check).Should(MatchError(rule))
	},
		Entry("a lost volume", soak.ErrLost, func(_ context.Context, _ *lab.Cluster, _ lab.Machine, volume lab.Volume) {
			inscribe(volume, "")
		}),
		Entry("a leaked volume", soak.ErrLeaked, func(ctx context.Context, cluster *lab.Cluster, _ lab.Machine, volume lab.Volume) {
			create(ctx, cluster.Infra.Client, &cdiv1.DataVolume{ObjectMeta: named(cluster.InfraNamespace, "pvc-leaked"), Spec: volume.DataVolume.Spec})
		}),
		Entry("a volume in two VMs", soak.ErrTwoVMs, func(ctx context.Context, cluster *lab.Cluster, m lab.Machine, volume lab.Volume) {
			vm := haltedCopy(m, "second-holder", m.Name)
			virt.Plug(&vm.Spec.Template.Spec,
				kubevirtv1.Volume{Name: volume.DataVolume.Name, VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: volume.DataVolume.Name, Hotpluggable: true}}},
				&kubevirtv1.Disk{DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusSCSI}}})
			plantVM(ctx, cluster, vm)
		}),
		Entry("a second writer, which a guest that was cut off unnoticed is to its successor", soak.ErrTwoWriters,
			func(ctx context.Context, cluster *lab.Cluster, _ lab.Machine, _ lab.Volume) {
				const host = "host-of-a-second-writer"
				addHosts(ctx, cluster.Infra, host)
				vm := &kubevirtv1.VirtualMachine{ObjectMeta: named(cluster.InfraNamespace, "writer"), Spec: lab.Worker{Classes: []string{storage.Replicated}, VM: lab.Preferring(host)}.VirtualMachine()}
				plantVM(ctx, cluster, vm)
				Eventually(ctx, instanceOf(cluster, vm.Name)).Should(And(beInPhase(kubevirtv1.Running), HaveField("Status.NodeName", host)))
				Expect(cluster.Infra.Platform.CutOffHost(ctx, host)).To(Succeed())
				DeferCleanup(cluster.Infra.Simulator().RebootHost, host)
				edit(ctx, cluster.Infra.Client, &corev1.Node{ObjectMeta: named("", host)}, func(n *corev1.Node) { n.Spec.Unschedulable = true })
				Expect(cluster.Infra.ForceDeletePods(ctx, vm.Namespace, host)).To(Succeed())
			}),
		Entry("a duplicated VM", soak.ErrDuplicated, func(ctx context.Context, cluster *lab.Cluster, m lab.Machine, _ lab.Volume) {
			plantVM(ctx, cluster, haltedCopy(m, "twin", m.Name))
		}),
		Entry("an orphaned VM", soak.ErrOrphaned, func(ctx context.Context, cluster *lab.Cluster, m lab.Machine, _ lab.Volume) {
			plantVM(ctx, cluster, haltedCopy(m, "orphan", "gone"))
		}),
		Entry("a wrong zone label", soak.ErrWrongZone, func(ctx context.Context, cluster *lab.Cluster, m lab.Machine, _ lab.Volume) {
			relabel := func(ctx context.Context, zone string) {
				edit(ctx, cluster.Infra.Client, m.Host, func(host *corev1.Node) { host.Labels[zoneKey] = zone })
			}
			relabel(ctx, hosts.ZoneC)
			DeferCleanup(relabel, hosts.ZoneA)
		}),
		Entry("a class that was wiped and has come back", soak.ErrWiped, func(ctx context.Context, cluster *lab.Cluster, _ lab.Machine, _ lab.Volume) {
			tenant, class := must(cluster.Tenant(ctx)).Client, &storagev1.StorageClass{ObjectMeta: named("", storage.ZoneB)}
			Expect(tenant.Delete(ctx, class)).To(Succeed())
			Eventually(ctx, lookUp(tenant, class)).Should(Succeed())
		}),
	)
})

func haltedCopy(m lab.Machine, name, machine string) *kubevirtv1.VirtualMachine {
	vm := &kubevirtv1.VirtualMachine{ObjectMeta: named(m.VM.Namespace, name), Spec: lab.Worker{}.VirtualMachine()}
	vm.Labels, vm.Spec.RunStrategy = map[string]string{infrav1.MachineNameLabel: machine}, new(kubevirtv1.RunStrategyHalted)
	return vm
}

// plantVM waits for the VM to go when the spec ends, as the next one begins by checking.
func plantVM(ctx context.Context, cluster *lab.Cluster, vm client.Object) {
	GinkgoHelper()
	DeferCleanup(func(ctx context.Context) { Eventually(ctx, lookUp(cluster.Infra.Client, vm)).Should(beNotFound()) })
	create(ctx, cluster.Infra.Client, vm)
}
