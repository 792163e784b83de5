package machine_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

const twoNetworks = `{"template":{"spec":{
	"domain":{"devices":{"interfaces":[{"name":"default","masquerade":{}},{"name":"lan","bridge":{}}]}},
	"networks":[{"name":"default","pod":{}},{"name":"lan","multus":{"networkName":"lan"}}]}}}`

func pool(name string) ipamv1.IPPoolReference {
	return ipamv1.IPPoolReference{APIGroup: "ipam.cluster.x-k8s.io", Kind: "InClusterIPPool", Name: name}
}

// allocate plays an IPAM provider.
func (f *fixture) allocate(claim *ipamv1.IPAddressClaim, ip string, prefix int32) {
	f.Edit(f.Management, claim, func() {
		f.Management.Create(f.T, &ipamv1.IPAddress{ObjectMeta: f.Meta(claim.Name), Spec: ipamv1.IPAddressSpec{
			ClaimRef: ipamv1.IPAddressClaimReference{Name: claim.Name}, PoolRef: claim.Spec.PoolRef, Address: ip, Prefix: &prefix,
		}})
		claim.Status.AddressRef.Name = claim.Name
	})
}

func TestStaticAddressesAreClaimedConfiguredAndHeldUntilTheVMIsGone(t *testing.T) {
	f := setup(t)
	f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(twoNetworks)
	f.machine.Spec.CloudInit = infrav1.CloudInitNoCloud
	f.machine.Spec.Network = infrav1.NetworkPolicy{
		Internal: []string{"lan"}, External: []string{"default"},
		Static: []infrav1.StaticInterface{{Interface: "lan", Pools: []ipamv1.IPPoolReference{pool("v4"), pool("v6")}}},
	}
	f.create()
	v4, v6 := &ipamv1.IPAddressClaim{ObjectMeta: f.Meta(f.machine.Name + "-0-0")}, &ipamv1.IPAddressClaim{ObjectMeta: f.Meta(f.machine.Name + "-0-1")}
	f.await(clusterv1.ReadyCondition, infrav1.ReasonWaitingForIPAddress, v4.Name, v6.Name)
	f.allocate(v4, "192.0.2.7", 24)
	f.allocate(v6, "2001:db8::7", 64)
	f.Expect(v6.Spec).To(Equal(ipamv1.IPAddressClaimSpec{ClusterName: "c", PoolRef: pool("v6")}))
	f.Expect(metav1.IsControlledBy(v6, f.machine)).To(BeTrue())

	f.boot(kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "default", IP: "198.51.100.3"})
	f.Expect(f.machine.Status.Addresses[1:4]).To(Equal([]clusterv1.MachineAddress{
		{Type: clusterv1.MachineInternalIP, Address: "192.0.2.7"},
		{Type: clusterv1.MachineInternalIP, Address: "2001:db8::7"},
		{Type: clusterv1.MachineExternalIP, Address: "198.51.100.3"},
	}))
	spec := f.vm.Spec.Template.Spec
	f.Expect(spec.Volumes).To(ConsistOf(HaveField("CloudInitNoCloud.NetworkDataSecretRef.Name", f.secret.Name)))
	f.Expect(controllertest.Read(f.Fixture, f.infra, f.secret)()).To(HaveField("Data", HaveKeyWithValue("networkdata", MatchJSON(`{"version":2,"ethernets":{
		"default":{"match":{"macaddress":"`+spec.Domain.Devices.Interfaces[0].MacAddress+`"},"dhcp4":true},
		"lan":{"match":{"macaddress":"`+spec.Domain.Devices.Interfaces[1].MacAddress+`"},"addresses":["192.0.2.7/24","2001:db8::7/64"]}}}`))))

	// A foreground deletion takes the claims first.
	f.Edit(f.infra, f.vmi, func() { f.vmi.Finalizers = []string{"example.com/hold"} })
	f.Delete(f.Management, v4, f.machine)
	f.await(clusterv1.ReadyCondition, clusterv1.DeletingReason, "VirtualMachineInstance")
	f.Expect(f.Exists(f.Management, v4)).To(BeTrue())
	f.Edit(f.infra, f.vmi, func() { f.vmi.Finalizers = nil })
	f.AwaitGone(f.Management, f.machine)
	f.Expect(f.Exists(f.Management, v4) || f.Exists(f.Management, v6)).To(BeFalse())
}

func TestAnInterfaceIsNotNamedWhereAPreferenceMovesIt(t *testing.T) {
	for model, named := range map[string]bool{"virtio": true, "e1000": false} {
		t.Run(model, func(t *testing.T) {
			f := setup(t)
			f.infra.Create(t, &instancetypev1.VirtualMachinePreference{ObjectMeta: f.Meta("guest"), Spec: instancetypev1.VirtualMachinePreferenceSpec{
				Devices: &instancetypev1.DevicePreferences{PreferredInterfaceModel: model},
			}})
			f.machine.Spec.VirtualMachineTemplate.Spec.Raw = []byte(`{"preference":{"kind":"VirtualMachinePreference","name":"guest"},
				"template":{"spec":{"domain":{"devices":{}},"volumes":[{"name":"root","hostDisk":{"path":"/root.img","type":"Disk"}}]}}}`)
			f.create()
			f.awaitVM()
			secret, err := controllertest.Read(f.Fixture, f.infra, f.secret)()
			f.Expect(err).NotTo(HaveOccurred())
			f.Expect(strings.Contains(string(secret.Data["networkdata"]), "enp1s0")).To(Equal(named))
		})
	}
}

func TestAFaultyNetworkPolicyClaimsNothing(t *testing.T) {
	pools := []ipamv1.IPPoolReference{pool("v4")}
	for cause, policy := range map[string]infrav1.NetworkPolicy{
		`interface "wan"`:    {External: []string{"wan"}, Static: []infrav1.StaticInterface{{Interface: "lan", Pools: pools}}},
		"on the pod network": {Static: []infrav1.StaticInterface{{Interface: "default", Pools: pools}}},
		`nameserver "dns"`:   {Static: []infrav1.StaticInterface{{Interface: "lan", Pools: pools, Nameservers: []string{"dns"}}}},
	} {
		t.Run(cause, func(t *testing.T) {
			f := setup(t)
			f.machine.Spec.VirtualMachineTemplate.Spec.Raw, f.machine.Spec.Network = []byte(twoNetworks), policy
			f.create()
			f.await(clusterv1.ReadyCondition, infrav1.ReasonInvalidNetwork, cause)
			f.Expect(f.Exists(f.Management, &ipamv1.IPAddressClaim{ObjectMeta: f.Meta(f.machine.Name + "-0-0")})).To(BeFalse())
		})
	}
}
