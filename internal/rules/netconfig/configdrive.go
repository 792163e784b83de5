package netconfig

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
)

type networkData struct {
	Links    []link    `json:"links"`
	Networks []network `json:"networks"`
	Services []service `json:"services,omitempty"`
}

type link struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	MAC  string `json:"ethernet_mac_address,omitempty"`
	// Name is cloud-init's addition to the format.
	Name string `json:"name,omitempty"`
}

type network struct {
	ID      string     `json:"id"`
	Link    string     `json:"link"`
	Type    string     `json:"type"`
	Address netip.Addr `json:"ip_address,omitzero"`
	Netmask netip.Addr `json:"netmask,omitzero"`
	Routes  []route    `json:"routes,omitempty"`
}

type route struct {
	Network netip.Addr `json:"network"`
	Netmask netip.Addr `json:"netmask"`
	Gateway netip.Addr `json:"gateway"`
}

type service struct {
	Type    string `json:"type"`
	Address string `json:"address"`
}

// ConfigDrive returns OpenStack's network_data.json.
func ConfigDrive(interfaces []Interface) ([]byte, error) {
	var data networkData
	routes := defaultRoutes{}
	for _, nic := range entries(interfaces) {
		l := link{ID: nic.Name, Type: "phy", MAC: nic.MAC}
		if nic.MAC == "" {
			l.Name = nic.Name
		}
		data.Links = append(data.Links, l)
		if len(nic.Addresses) == 0 {
			data.Networks = append(data.Networks, network{ID: nic.Name, Link: nic.Name, Type: "ipv4_dhcp"})
		}
		for i, address := range nic.Addresses {
			ip := address.Prefix.Addr()
			n := network{ID: fmt.Sprintf("%s-%d", nic.Name, i), Link: nic.Name, Type: "ipv6", Address: ip}
			n.Netmask, _ = netip.AddrFromSlice(net.CIDRMask(address.Prefix.Bits(), ip.BitLen()))
			if ip.Is4() {
				n.Type = "ipv4"
			}
			if routes.take(address) {
				n.Routes = []route{{Network: address.anywhere(), Netmask: address.anywhere(), Gateway: address.Gateway}}
			}
			data.Networks = append(data.Networks, n)
		}
		for _, nameserver := range nic.Nameservers {
			data.Services = append(data.Services, service{Type: "dns", Address: nameserver})
		}
	}
	return json.Marshal(data)
}
