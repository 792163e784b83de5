package vms

import (
	"crypto/sha256"
	"net"
	"net/netip"
	"slices"

	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/netconfig"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// CheckNetwork finds the faults of a machine's network policy, before any address is claimed for it.
func CheckNetwork(machine *infrav1.KubevirtMachineSpec) error {
	vm, err := machine.VirtualMachineTemplate.Decode()
	if err != nil {
		return problem.Stalled(infrav1.ReasonVMCreateFailed, "%v", err)
	}
	networks := vm.Template.Spec.Networks
	if len(networks) == 0 {
		networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	}
	onPodNetwork := map[string]bool{}
	for _, network := range networks {
		onPodNetwork[network.Name] = network.Pod != nil
	}

	named := slices.Concat(machine.Network.Internal, machine.Network.External)
	for _, static := range machine.Network.Static {
		named = append(named, static.Interface)
		if onPodNetwork[static.Interface] {
			return problem.Stalled(infrav1.ReasonInvalidNetwork,
				"interface %s is on the pod network, whose addresses the infra cluster assigns; remove it from network.static", static.Interface)
		}
		for _, nameserver := range static.Nameservers {
			if _, err := netip.ParseAddr(nameserver); err != nil {
				return problem.Stalled(infrav1.ReasonInvalidNetwork, "the nameserver %q of interface %s is not an IP address", nameserver, static.Interface)
			}
		}
	}
	for _, name := range named {
		if _, exists := onPodNetwork[name]; !exists {
			return problem.Stalled(infrav1.ReasonInvalidNetwork, "spec.network names the interface %q, which the VM template does not have", name)
		}
	}
	return nil
}

// configureInterfaces describes every interface, since a guest that is given network data configures no other. It gives
// each a MAC address to be found by, and records the static addresses on the VM.
func (b Blueprint) configureInterfaces(vm *kubevirtv1.VirtualMachine) []netconfig.Interface {
	var interfaces []netconfig.Interface
	static := record.Addresses{ByInterface: map[string][]netip.Addr{}}
	for i := range vm.Spec.Template.Spec.Domain.Devices.Interfaces {
		nic := &vm.Spec.Template.Spec.Domain.Devices.Interfaces[i]
		if nic.MacAddress == "" {
			nic.MacAddress = b.Owner.mac(nic.Name).String()
		}
		config := netconfig.Interface{Name: nic.Name, MAC: nic.MacAddress, Addresses: b.Addresses[nic.Name]}
		// KubeVirt takes several spellings, and guests compare with the canonical one.
		if mac, err := net.ParseMAC(nic.MacAddress); err == nil {
			config.MAC = mac.String()
		}
		for _, policy := range b.Spec.Network.Static {
			if policy.Interface == nic.Name {
				config.Nameservers = policy.Nameservers
			}
		}
		for _, address := range config.Addresses {
			static.ByInterface[nic.Name] = append(static.ByInterface[nic.Name], address.Prefix.Addr())
		}
		interfaces = append(interfaces, config)
	}
	static.Write(vm)
	return interfaces
}

// mac returns a locally administered unicast address that is the same on every attempt.
func (o Owner) mac(nic string) net.HardwareAddr {
	sum := sha256.Sum256([]byte(o.ClusterID + "/" + o.Name + "/" + nic))
	return append(net.HardwareAddr{0x02}, sum[:5]...)
}
