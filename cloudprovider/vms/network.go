package vms

import (
	"net/netip"
	"slices"

	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// CheckNetwork finds the faults of a machine's network policy, before any address is claimed for it.
func CheckNetwork(machine *infrav1.KubevirtMachineSpec) error {
	vm, err := decode(machine)
	if err != nil {
		return err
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
