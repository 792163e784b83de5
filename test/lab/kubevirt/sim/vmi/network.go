package vmi

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// connect gives each interface of a booting guest new addresses: IPv4, IPv6 and a link-local one. Unless its MAC is
// pinned, it takes that of the launcher's interface, and keeps it until the next boot.
func (c *Controller) connect(in *instance) {
	pod := virt.PodInterface(&in.Spec)
	for i, nic := range in.Spec.Domain.Devices.Interfaces {
		n := c.addresses.Add(1)
		ofLauncher := sha256.Sum256([]byte(string(in.launcher.UID) + nic.Name))
		status := kubevirtv1.VirtualMachineInstanceNetworkInterface{
			Name:          nic.Name,
			InterfaceName: fmt.Sprintf("eth%d", i),
			MAC:           cmp.Or(nic.MacAddress, "02:"+net.HardwareAddr(ofLauncher[:5]).String()),
			InfoSource:    "domain, guest-agent",
			IPs:           []string{fmt.Sprintf("198.19.%d.%d", n/250%250, n%250+2), fmt.Sprintf("2001:db8:1::%x", n), fmt.Sprintf("fe80::%x", n)},
		}
		status.IP = status.IPs[0]
		if pod != nil && nic.Name == pod.Name {
			in.takePodAddresses(&status)
		}
		in.Status.Interfaces = append(in.Status.Interfaces, status)
	}
}

func (in *instance) takePodAddresses(status *kubevirtv1.VirtualMachineInstanceNetworkInterface) {
	linkLocal := status.IPs[len(status.IPs)-1]
	status.IP, status.IPs = in.launcher.Status.PodIP, nil
	for _, address := range in.launcher.Status.PodIPs {
		status.IPs = append(status.IPs, address.IP)
	}
	status.IPs = append(status.IPs, linkLocal)
}

// followLauncher keeps up with a migration. A masqueraded guest is reached at its new Pod; a bridged one keeps its address.
func (in *instance) followLauncher() {
	in.Status.ActivePods = map[types.UID]string{}
	for _, pod := range in.pods {
		if virt.IsLauncher(&pod) { // Also a target without a host, and a source that has ended.
			in.Status.ActivePods[pod.UID] = pod.Spec.NodeName
		}
	}
	if nic := virt.PodInterface(&in.Spec); nic != nil && nic.Masquerade != nil {
		i := slices.IndexFunc(in.Status.Interfaces, func(s kubevirtv1.VirtualMachineInstanceNetworkInterface) bool { return s.Name == nic.Name })
		// An interface whose addresses a test has cleared stays without.
		if i >= 0 && len(in.Status.Interfaces[i].IPs) > 0 {
			in.takePodAddresses(&in.Status.Interfaces[i])
		}
	}
}
