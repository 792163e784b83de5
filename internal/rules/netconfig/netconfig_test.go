package netconfig_test

import (
	"testing"

	. "github.com/onsi/gomega"
	kubevirtv1 "kubevirt.io/api/core/v1"
	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/rules/netconfig"
)

func dualStack(g Gomega) []netconfig.Interface {
	address := func(ip string, prefix int32, gateway string) netconfig.Address {
		a, err := netconfig.FromIPAM(ipamv1.IPAddressSpec{Address: ip, Prefix: &prefix, Gateway: gateway})
		g.Expect(err).NotTo(HaveOccurred())
		return a
	}
	return []netconfig.Interface{
		{Name: "default", MAC: "02:00:00:00:00:01"},
		{Name: "lan", MAC: "02:00:00:00:00:02", Nameservers: []string{"192.0.2.53"}, Addresses: []netconfig.Address{
			address("192.0.2.7", 24, "192.0.2.1"), address("2001:db8::7", 64, "2001:db8::1"), address("198.51.100.7", 25, "198.51.100.1"),
		}},
	}
}

func TestNoCloudGetsNetplanWithOneDefaultRouteAFamily(t *testing.T) {
	g := NewWithT(t)
	g.Expect(netconfig.NoCloud(dualStack(g))).To(MatchJSON(`{"version": 2, "ethernets": {
		"default": {"match": {"macaddress": "02:00:00:00:00:01"}, "dhcp4": true},
		"lan": {"match": {"macaddress": "02:00:00:00:00:02"},
			"addresses": ["192.0.2.7/24", "2001:db8::7/64", "198.51.100.7/25"],
			"routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}, {"to": "::/0", "via": "2001:db8::1"}],
			"nameservers": {"addresses": ["192.0.2.53"]}}}}`))
}

func TestConfigDriveGetsOpenStackNetworkData(t *testing.T) {
	g := NewWithT(t)
	g.Expect(netconfig.ConfigDrive(dualStack(g))).To(MatchJSON(`{
		"links": [
			{"id": "default", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:01"},
			{"id": "lan", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:02"}],
		"networks": [
			{"id": "default", "link": "default", "type": "ipv4_dhcp"},
			{"id": "lan-0", "link": "lan", "type": "ipv4", "ip_address": "192.0.2.7", "netmask": "255.255.255.0",
				"routes": [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}]},
			{"id": "lan-1", "link": "lan", "type": "ipv6", "ip_address": "2001:db8::7", "netmask": "ffff:ffff:ffff:ffff::",
				"routes": [{"network": "::", "netmask": "::", "gateway": "2001:db8::1"}]},
			{"id": "lan-2", "link": "lan", "type": "ipv4", "ip_address": "198.51.100.7", "netmask": "255.255.255.128"}],
		"services": [{"type": "dns", "address": "192.0.2.53"}]}`))
}

func TestABadAllocationNamesItsFault(t *testing.T) {
	g := NewWithT(t)
	for cause, spec := range map[string]ipamv1.IPAddressSpec{
		"no prefix length":    {Address: "192.0.2.7"},
		"length out of range": {Address: "192.0.2.7", Prefix: new(int32(64))},
		"not in the family":   {Address: "192.0.2.7", Prefix: new(int32(24)), Gateway: "2001:db8::1"},
	} {
		_, err := netconfig.FromIPAM(spec)
		g.Expect(err).To(MatchError(ContainSubstring(cause)))
	}
}

func TestAnInterfaceWithoutAMACGoesByEachOfItsNames(t *testing.T) {
	g := NewWithT(t)
	interfaces := []netconfig.Interface{{Name: "default", Names: []string{"enp1s0", "eth0"}}, {Name: "eth0", MAC: "02:00:00:00:00:02"}}
	g.Expect(netconfig.NoCloud(interfaces)).To(MatchJSON(`{"version": 2, "ethernets": {
		"enp1s0": {"dhcp4": true}, "eth0": {"dhcp4": true}, "eth0.mac": {"match": {"macaddress": "02:00:00:00:00:02"}, "dhcp4": true}}}`))
	g.Expect(netconfig.ConfigDrive(interfaces)).To(MatchJSON(`{
		"links": [
			{"id": "enp1s0", "type": "phy", "name": "enp1s0"},
			{"id": "eth0", "type": "phy", "name": "eth0"},
			{"id": "eth0.mac", "type": "phy", "ethernet_mac_address": "02:00:00:00:00:02"}],
		"networks": [
			{"id": "enp1s0", "link": "enp1s0", "type": "ipv4_dhcp"},
			{"id": "eth0", "link": "eth0", "type": "ipv4_dhcp"},
			{"id": "eth0.mac", "link": "eth0.mac", "type": "ipv4_dhcp"}]}`))
}

func TestNamesAreGivenOnlyWhereTheHardwareTellsThem(t *testing.T) {
	first := []string{"enp1s0", "eth0"}
	for hardware, want := range map[string][]string{
		`template: {}`:                                                                            first,
		`{template: {}, architecture: arm64}`:                                                     first,
		`{template: {}, architecture: s390x}`:                                                     nil,
		`template: {spec: {domain: {machine: {type: pc-q35-rhel9.6.0}}}}`:                         first,
		`template: {spec: {domain: {machine: {type: pc-i440fx-rhel7.6.0}}}}`:                      nil,
		`template: {spec: {domain: {devices: {filesystems: [{name: a}]}}}}`:                       {"enp2s0", "eth0"},
		`template: {spec: {domain: {devices: {interfaces: [{model: e1000e}]}}}}`:                  first,
		`template: {spec: {domain: {devices: {interfaces: [{model: e1000}]}}}}`:                   nil,
		`template: {spec: {domain: {devices: {interfaces: [{pciAddress: "0000:03:00.0"}]}}}}`:     nil,
		`template: {spec: {domain: {devices: {disks: [{disk: {pciAddress: "0000:01:00.0"}}]}}}}`:  nil,
		`template: {metadata: {annotations: {kubevirt.io/placePCIDevicesOnRootComplex: "true"}}}`: nil,
		`{template: {}, preference: {devices: {preferredInterfaceModel: rtl8139}}}`:               nil,
		`{template: {}, preference: {devices: {preferredUseVirtioTransitional: true}}}`:           nil,
	} {
		g := NewWithT(t)
		var h netconfig.Hardware
		g.Expect(yaml.UnmarshalStrict([]byte(hardware), &h)).To(Succeed())
		g.Expect(h.Names(0, kubevirtv1.Interface{})).To(Equal(want), hardware)
	}
}
