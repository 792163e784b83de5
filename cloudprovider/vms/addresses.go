package vms

import (
	"net/netip"
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Addresses returns the VM's name and IP addresses. As in CAPK, each IP address is both internal and external.
func (s State) Addresses() []clusterv1.MachineAddress {
	addresses := []clusterv1.MachineAddress{{Type: clusterv1.MachineHostName, Address: s.VM.Name}}
	ips := s.ips()
	for _, addressType := range []clusterv1.MachineAddressType{clusterv1.MachineInternalIP, clusterv1.MachineExternalIP} {
		for _, ip := range ips {
			addresses = append(addresses, clusterv1.MachineAddress{Type: addressType, Address: ip.String()})
		}
	}
	return append(addresses, clusterv1.MachineAddress{Type: clusterv1.MachineInternalDNS, Address: s.VM.Name})
}

func (s State) ips() []netip.Addr {
	if s.Host() == "" {
		return nil
	}
	var ips []netip.Addr
	for _, nic := range s.VMI.Status.Interfaces {
		// The guest agent also reports the bridges and tunnels of the tenant's own pod network, which have no name here.
		if nic.Name == "" {
			continue
		}
		for _, text := range append([]string{nic.IP}, nic.IPs...) {
			ip, err := netip.ParseAddr(text)
			if err == nil && !ip.IsLinkLocalUnicast() && !ip.IsUnspecified() && !slices.Contains(ips, ip) {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}
