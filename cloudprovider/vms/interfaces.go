package vms

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/capacity"
	"github.com/capi-berth/berth/internal/rules/netconfig"
	"github.com/capi-berth/berth/internal/rules/rootdisk"
)

// forCloudInit matches the start of userdata in cloud-init's formats, and not Ignition's or Talos's.
var forCloudInit = regexp.MustCompile(`(?i)^\s*(#cloud-|## template: jinja|#include|#!\s*/|content-type:|mime-version:|\x1f)`)

// readHardware returns what, besides the template, decides the names of a guest's interfaces. What cannot be read is
// taken to be KubeVirt's default.
func (b Blueprint) readHardware(ctx context.Context, infra *infracluster.Access) (netconfig.Hardware, error) {
	var hardware netconfig.Hardware
	spec, err := decode(b.Spec)
	if err != nil || len(b.Addresses) == 0 && !b.remembersMAC(&spec.Template.Spec) {
		return hardware, err
	}
	hardware.Architecture = capacity.NodeInfo(spec, b.Decision.Hosts.Architecture()).Architecture
	if spec.Preference == nil || spec.Preference.Name == "" {
		return hardware, nil
	}
	switch preference, err := Inventory(infra).Preference(ctx, *spec.Preference); {
	case err == nil:
		hardware.Preference = *preference
	case !apierrors.IsNotFound(err) && !infracluster.IsUnreadable(err):
		return hardware, fmt.Errorf("reading preference %s: %w", spec.Preference.Name, err)
	}
	return hardware, nil
}

// remembersMAC reports whether the guest would know its interface only by the MAC address of its first boot. Without
// network data, cloud-init writes that to the root disk once, and KubeVirt gives each VMI another.
func (b Blueprint) remembersMAC(spec *kubevirtv1.VirtualMachineInstanceSpec) bool {
	return forCloudInit.Match(b.Userdata) && rootdisk.Persistent(rootdisk.Of(spec))
}

// keepFirstInterface makes the interface that cloud-init would choose recognisable after a restart. It returns network
// data only where that takes some.
func (b Blueprint) keepFirstInterface(vm *kubevirtv1.VirtualMachine) []netconfig.Interface {
	spec := &vm.Spec.Template.Spec
	devices := &spec.Domain.Devices
	var first netconfig.Interface
	switch {
	case len(devices.Interfaces) > 0:
		// Devices of the host come after the emulated ones.
		first = b.identify(vm, max(0, slices.IndexFunc(devices.Interfaces, emulated)))
	case devices.AutoattachPodInterface == nil || *devices.AutoattachPodInterface:
		first.Names = b.names(vm, 0, kubevirtv1.Interface{})
	}
	if len(first.Names) == 0 {
		return nil
	}
	return []netconfig.Interface{first}
}

// configureInterfaces describes every interface, since cloud-init configures no other once it is given network data, and
// records the static addresses on the VM.
func (b Blueprint) configureInterfaces(vm *kubevirtv1.VirtualMachine) []netconfig.Interface {
	var interfaces []netconfig.Interface
	static := record.Addresses{ByInterface: map[string][]netip.Addr{}}
	for i := range vm.Spec.Template.Spec.Domain.Devices.Interfaces {
		config := b.identify(vm, i)
		switch {
		case config.MAC != "":
		case !forCloudInit.Match(b.Userdata):
			continue // Talos finds an interface only by its MAC address, and uses DHCP on those that it is not told of.
		case len(config.Names) == 0:
			config.MAC = b.pin(&vm.Spec.Template.Spec.Domain.Devices.Interfaces[i]) // Nothing else is left to find it by.
		}
		config.Addresses = b.Addresses[config.Name]
		for _, policy := range b.Spec.Network.Static {
			if policy.Interface == config.Name {
				config.Nameservers = policy.Nameservers
			}
		}
		for _, address := range config.Addresses {
			static.ByInterface[config.Name] = append(static.ByInterface[config.Name], address.Prefix.Addr())
		}
		interfaces = append(interfaces, config)
	}
	static.Write(vm)
	return interfaces
}

// identify returns what the guest can find an interface by at every boot. That is a fixed MAC address, except where the
// guest stands in for its Pod: some CNIs deliver only to the address that they gave the Pod.
func (b Blueprint) identify(vm *kubevirtv1.VirtualMachine, i int) netconfig.Interface {
	spec := &vm.Spec.Template.Spec
	interfaces := spec.Domain.Devices.Interfaces
	nic := &interfaces[i]
	onPodNetwork := slices.ContainsFunc(spec.Networks, func(n kubevirtv1.Network) bool {
		return n.Name == nic.Name && (n.Pod != nil || n.Multus != nil && n.Multus.Default)
	})
	translated := nic.Masquerade != nil || nic.Binding != nil && nic.Binding.Name == "passt"
	if !onPodNetwork || translated || !emulated(*nic) || nic.MacAddress != "" || len(b.Addresses[nic.Name]) > 0 {
		return netconfig.Interface{Name: nic.Name, MAC: b.pin(nic)}
	}
	before := slices.DeleteFunc(slices.Clone(interfaces[:i]), func(other kubevirtv1.Interface) bool { return !emulated(other) })
	return netconfig.Interface{Name: nic.Name, Names: b.names(vm, len(before), *nic)}
}

func (b Blueprint) names(vm *kubevirtv1.VirtualMachine, index int, nic kubevirtv1.Interface) []string {
	b.hardware.Template = vm.Spec.Template
	return b.hardware.Names(index, nic)
}

func emulated(nic kubevirtv1.Interface) bool {
	return nic.SRIOV == nil && nic.State != kubevirtv1.InterfaceStateAbsent
}

// pin gives an interface without a MAC address a locally administered one that is the same on every attempt, and
// returns its address.
func (b Blueprint) pin(nic *kubevirtv1.Interface) string {
	if nic.MacAddress == "" {
		sum := sha256.Sum256([]byte(b.Owner.ClusterID + "/" + b.Owner.Name + "/" + nic.Name))
		nic.MacAddress = append(net.HardwareAddr{0x02}, sum[:5]...).String()
	}
	// KubeVirt takes several spellings, and guests compare with the canonical one.
	if mac, err := net.ParseMAC(nic.MacAddress); err == nil {
		return mac.String()
	}
	return nic.MacAddress
}
