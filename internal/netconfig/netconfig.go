// Package netconfig writes a guest's network configuration in the format of each cloud-init source.
package netconfig

import (
	"fmt"
	"net/netip"

	ipamv1 "sigs.k8s.io/cluster-api/api/ipam/v1beta2"
)

// Interface is one network interface of a guest. Without addresses it uses DHCP.
type Interface struct {
	Name        string
	MAC         string
	Addresses   []Address
	Nameservers []string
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
