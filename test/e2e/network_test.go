package e2e_test

import (
	"context"
	"net/netip"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func withSecondNetwork(vm *kubevirtv1.VirtualMachineSpec) {
	spec := &vm.Template.Spec
	lan := *kubevirtv1.DefaultBridgeNetworkInterface()
	lan.Name = "lan"
	spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface(), lan}
	spec.Networks = []kubevirtv1.Network{
		*kubevirtv1.DefaultPodNetwork(),
		{Name: lan.Name, NetworkSource: kubevirtv1.NetworkSource{Multus: &kubevirtv1.MultusNetwork{NetworkName: "lan"}}},
	}
}

func addressesOf(m lab.Machine, addressType clusterv1.MachineAddressType) (addresses []string) {
	for _, address := range m.KubevirtMachine.Status.Addresses {
		if address.Type == addressType {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

var _ = Describe("A machine's networks", Label("scaling"), Ordered, ContinueOnFailure, func() {
	var cluster *lab.Cluster
	pool := ipamv1.IPPoolReference{APIGroup: ipamv1.GroupVersion.Group, Kind: "InClusterIPPool", Name: "lan"}
	persistent := map[string]lab.Worker{
		"config-drive": {},
		"no-cloud":     {Machine: func(m *infrav1.KubevirtMachineSpec) { m.CloudInit = infrav1.CloudInitNoCloud }},
		"masquerade":   {VM: withSecondNetwork},
		"vlan":         {VM: lab.OnVLAN},
	}

	BeforeAll(func(ctx context.Context) {
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "networks"})
		Expect(cluster.AddMachine(ctx, "chosen", lab.Worker{VM: withSecondNetwork, Machine: func(m *infrav1.KubevirtMachineSpec) {
			m.Network = infrav1.NetworkPolicy{Internal: []string{"default"}, External: []string{"lan"}}
		}})).To(Succeed())
		bridged := func(vm *kubevirtv1.VirtualMachineSpec) {
			withSecondNetwork(vm)
			vm.Template.Spec.Domain.Devices.Interfaces[0] = *kubevirtv1.DefaultBridgeNetworkInterface()
		}
		Expect(cluster.AddMachine(ctx, "static", lab.Worker{VM: bridged, Machine: func(m *infrav1.KubevirtMachineSpec) {
			m.CloudInit = infrav1.CloudInitNoCloud
			m.Network = infrav1.NetworkPolicy{Internal: []string{"lan"}, Static: []infrav1.StaticInterface{{Interface: "lan", Pools: []ipamv1.IPPoolReference{pool}}}}
		}})).To(Succeed())
		for name, worker := range persistent {
			worker.Classes = []string{storage.Replicated}
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
	})

	It("give internal and external addresses as chosen, in both families", func(ctx context.Context) {
		m := must(cluster.AwaitMachine(ctx, "chosen"))
		pod, lan := m.VMI.Status.Interfaces[0], m.VMI.Status.Interfaces[1]
		isIPv6 := Satisfy(func(text string) bool { return netip.MustParseAddr(text).Is6() })
		Expect(addressesOf(m, clusterv1.MachineInternalIP)).To(And(ContainElements(pod.IP, isIPv6), HaveEach(BeElementOf(pod.IPs))))
		Expect(addressesOf(m, clusterv1.MachineExternalIP)).To(And(ContainElement(lan.IP), HaveEach(BeElementOf(lan.IPs))))
	})

	It("come back after a restart from a persistent root disk", func(ctx context.Context) {
		var machines []lab.Machine
		for name := range persistent {
			machines = append(machines, must(cluster.AwaitMachine(ctx, name)))
			Expect(cluster.Infra.KubeVirt.KubevirtV1().VirtualMachines(cluster.InfraNamespace).Restart(ctx, name, &kubevirtv1.RestartOptions{})).To(Succeed())
		}
		for _, m := range machines {
			Eventually(ctx, reread(must(cluster.Tenant(ctx)).Client, m.Node)).Should(
				HaveField("Status.NodeInfo.BootID", Not(Equal(m.Node.Status.NodeInfo.BootID))), m.Name)
			if after := must(cluster.AwaitMachine(ctx, m.Name)); after.VMI.Spec.Domain.Devices.Interfaces[0].MacAddress == "" {
				Expect(after.VMI.Status.Interfaces[0].MAC).NotTo(Equal(m.VMI.Status.Interfaces[0].MAC), "or %s shows nothing", m.Name)
			}
		}
	})

	It("take a static address beside a pod network that filters MAC addresses, and give it back with the machine", func(ctx context.Context) {
		// The spec plays the IPAM provider.
		claim := &ipamv1.IPAddressClaim{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: "static-0-0"}}
		Eventually(ctx, lookUp(management, claim)).Should(Succeed())
		create(ctx, management, &ipamv1.IPAddress{ObjectMeta: claim.ObjectMeta, Spec: ipamv1.IPAddressSpec{
			ClaimRef: ipamv1.IPAddressClaimReference{Name: claim.Name}, PoolRef: pool, Address: "192.0.2.7", Prefix: new(int32(24)),
		}})
		claim = must(reread(management, claim)(ctx))
		claim.Status.AddressRef.Name = claim.Name
		Expect(management.Status().Update(ctx, claim)).To(Succeed())

		m := must(cluster.AwaitMachine(ctx, "static"))
		Expect(addressesOf(m, clusterv1.MachineInternalIP)).To(ContainElement("192.0.2.7"))
		Expect(m.VMI.Spec.Volumes).To(ContainElement(HaveField("CloudInitNoCloud", HaveValue(HaveField("NetworkDataSecretRef.Name", "static-userdata")))))

		Expect(management.Delete(ctx, m.Machine)).To(Succeed())
		Eventually(ctx, lookUp(management, claim)).Should(beNotFound())
		Expect(lookUp(cluster.Infra.Client, m.VMI)(ctx)).To(beNotFound())
	})
})
