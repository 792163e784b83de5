package netconfig

import (
	"encoding/json"
	"net/netip"
)

type netplan struct {
	Version   int                 `json:"version"`
	Ethernets map[string]ethernet `json:"ethernets"`
}

type ethernet struct {
	Match struct {
		MAC string `json:"macaddress"`
	} `json:"match,omitzero"`
	DHCP4       bool           `json:"dhcp4,omitempty"`
	Addresses   []netip.Prefix `json:"addresses,omitempty"`
	Routes      []netplanRoute `json:"routes,omitempty"`
	Nameservers struct {
		Addresses []string `json:"addresses"`
	} `json:"nameservers,omitzero"`
}

type netplanRoute struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via"`
}

// NoCloud returns cloud-init's network configuration version 2. It is JSON, which is YAML in which no MAC address can be
// taken for a number.
func NoCloud(interfaces []Interface) ([]byte, error) {
	config, routes := netplan{Version: 2, Ethernets: map[string]ethernet{}}, defaultRoutes{}
	for _, nic := range entries(interfaces) {
		e := ethernet{DHCP4: len(nic.Addresses) == 0}
		e.Match.MAC, e.Nameservers.Addresses = nic.MAC, nic.Nameservers
		for _, address := range nic.Addresses {
			e.Addresses = append(e.Addresses, address.Prefix)
			if routes.take(address) {
				e.Routes = append(e.Routes, netplanRoute{To: netip.PrefixFrom(address.anywhere(), 0), Via: address.Gateway})
			}
		}
		config.Ethernets[nic.Name] = e
	}
	return json.Marshal(config)
}
