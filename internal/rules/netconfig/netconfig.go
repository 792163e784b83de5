// Package netconfig writes a guest's network configuration in the format of each cloud-init source.
package netconfig

import (
	"fmt"
	"net/netip"
	"slices"

	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
)

// Interface is one network interface of a guest. Without addresses it uses DHCP.
type Interface struct {
	// Name is the one in the VM template.
	Name string
	// The guest finds it by MAC, or else has it under one of Names.
	MAC         string
	Names       []string
	Addresses   []Address
	Nameservers []string
}

// entries returns the interfaces under the keys that they have in network data. One without a MAC address is there once
// for each of its names, as only one of cloud-init's renderers knows patterns.
func entries(interfaces []Interface) []Interface {
	var all []Interface
	for _, nic := range interfaces {
		names := nic.Names
		if nic.MAC != "" {
			names = []string{nic.Name}
			if slices.ContainsFunc(interfaces, func(other Interface) bool { return slices.Contains(other.Names, nic.Name) }) {
				names[0] += ".mac" // KubeVirt allows no dot in a name.
			}
		}
		for _, nic.Name = range names {
			all = append(all, nic)
		}
	}
	return all
}

// Address is a static address with its subnet. The gateway may be the zero value.
type Address struct {
	Prefix  netip.Prefix
	Gateway netip.Addr
}

// FromIPAM reads an address that a pool has allocated.
func FromIPAM(spec ipamv1.IPAddressSpec) (Address, error) {
	if spec.Prefix == nil {
		return Address{}, fmt.Errorf("the address %s has no prefix length", spec.Address)
	}
	prefix, err := netip.ParsePrefix(fmt.Sprintf("%s/%d", spec.Address, *spec.Prefix))
	if err != nil || spec.Gateway == "" {
		return Address{Prefix: prefix}, err
	}
	gateway, err := netip.ParseAddr(spec.Gateway)
	if err == nil && gateway.Is4() != prefix.Addr().Is4() {
		err = fmt.Errorf("the gateway %s is not in the family of %s", gateway, prefix)
	}
	return Address{Prefix: prefix, Gateway: gateway}, err
}

// anywhere returns the destination of a default route in the address's family.
func (a Address) anywhere() netip.Addr {
	if a.Prefix.Addr().Is4() {
		return netip.IPv4Unspecified()
	}
	return netip.IPv6Unspecified()
}

// defaultRoutes lets the first gateway of each family through, as a guest refuses or flips between two default routes.
type defaultRoutes map[netip.Addr]bool

func (taken defaultRoutes) take(a Address) bool {
	if !a.Gateway.IsValid() || taken[a.anywhere()] {
		return false
	}
	taken[a.anywhere()] = true
	return true
}
