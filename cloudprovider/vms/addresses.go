package vms

import (
	"maps"
	"net/netip"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// Addresses returns the VM's name and IP addresses.
func (s State) Addresses(policy infrav1.NetworkPolicy) []clusterv1.MachineAddress {
	addresses := []clusterv1.MachineAddress{{Type: clusterv1.MachineHostName, Address: s.VM.Name}}
	add := func(addressType clusterv1.MachineAddressType, interfaces []string) {
		if len(interfaces) == 0 && len(policy.Internal)+len(policy.External) > 0 {
			return
		}
		for _, ip := range s.IPs(interfaces...) {
			addresses = append(addresses, clusterv1.MachineAddress{Type: addressType, Address: ip.String()})
		}
	}
	add(clusterv1.MachineInternalIP, policy.Internal)
	add(clusterv1.MachineExternalIP, policy.External)
	return append(addresses, clusterv1.MachineAddress{Type: clusterv1.MachineInternalDNS, Address: s.VM.Name})
}

// IPs returns the addresses of the named interfaces, or of all.
func (s State) IPs(interfaces ...string) (found []netip.Addr) {
	all, ips := s.interfaces()
	if len(interfaces) == 0 {
		interfaces = all
	}
	for _, name := range interfaces {
		for _, ip := range ips[name] {
			if !ip.IsLinkLocalUnicast() && !ip.IsUnspecified() && !slices.Contains(found, ip) {
				found = append(found, ip)
			}
		}
	}
	return found
}

// interfaces returns the interfaces in KubeVirt's order, which may repeat, and their addresses with static ones first.
func (s State) interfaces() ([]string, map[string][]netip.Addr) {
	ips := map[string][]netip.Addr{}
	// Without a readable record, what KubeVirt reports is all there is.
	if static, _ := record.ReadAddresses(s.VM); static != nil {
		maps.Copy(ips, static.ByInterface)
	}
	static := slices.Sorted(maps.Keys(ips))
	if s.Host() == "" {
		return static, ips
	}
	var names []string
	for _, nic := range s.VMI.Status.Interfaces {
		// The guest agent also reports the bridges and tunnels of the tenant's own pod network, which have no name here.
		if nic.Name == "" {
			continue
		}
		names = append(names, nic.Name)
		for _, text := range append([]string{nic.IP}, nic.IPs...) {
			if ip, err := netip.ParseAddr(text); err == nil {
				ips[nic.Name] = append(ips[nic.Name], ip)
			}
		}
	}
	return append(names, static...), ips
}
