package guest

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// device is a network interface as the guest sees it. In a configuration, it selects by its MAC address, or else by its name.
type device struct{ name, mac string }

func (d device) selects(other device) bool {
	if d.mac != "" {
		return strings.EqualFold(d.mac, other.mac)
	}
	return d.name == other.name
}

// rootDisks holds the network configuration that cloud-init wrote to each persistent root disk, by the UID of its VM.
type rootDisks struct{ sync.Map }

// connect fails unless the guest's first interface works, which is the one that leads to the control plane.
func (r *rootDisks) connect(vmi *kubevirtv1.VirtualMachineInstance, networkData []byte, everyBoot bool) error {
	if len(vmi.Status.Interfaces) == 0 {
		return errors.New("the VM has no network interface")
	}
	first := device{name: "enp1s0", mac: vmi.Status.Interfaces[0].MAC}
	configured, err := parseNetworkData(networkData)
	if err != nil {
		return err
	}
	if len(configured) == 0 {
		configured = []device{first} // cloud-init's fallback.
	}
	if vm := persistentVM(vmi); vm != "" && !everyBoot {
		written, _ := r.LoadOrStore(vm, configured)
		configured = written.([]device)
	}
	if !slices.ContainsFunc(configured, func(d device) bool { return d.selects(first) }) {
		return fmt.Errorf("the network configuration on the root disk has nothing for %s with the MAC address %s", first.name, first.mac)
	}
	// As with the CNIs that route to a Pod by its MAC address.
	nic := vmi.Spec.Domain.Devices.Interfaces[0]
	onPodNetwork := slices.ContainsFunc(vmi.Spec.Networks, func(n kubevirtv1.Network) bool { return n.Name == nic.Name && n.Pod != nil })
	if onPodNetwork && nic.Bridge != nil && nic.MacAddress != "" {
		return fmt.Errorf("the pod network drops the frames of %s, which is not the Pod's MAC address", nic.MacAddress)
	}
	return nil
}

// persistentVM returns the UID of the VMI's VM, if its first disk outlives the VMI.
func persistentVM(vmi *kubevirtv1.VirtualMachineInstance) types.UID {
	vm, disks := metav1.GetControllerOf(vmi), vmi.Spec.Domain.Devices.Disks
	if vm == nil || len(disks) == 0 || !slices.ContainsFunc(vmi.Spec.Volumes, func(v kubevirtv1.Volume) bool {
		return v.Name == disks[0].Name && (v.DataVolume != nil || v.PersistentVolumeClaim != nil)
	}) {
		return ""
	}
	return vm.UID
}

func readNetworkData(ctx context.Context, infra client.Reader, vmi *kubevirtv1.VirtualMachineInstance) ([]byte, error) {
	for _, volume := range vmi.Spec.Volumes {
		switch source := cmp.Or(volume.CloudInitNoCloud, (*kubevirtv1.CloudInitNoCloudSource)(volume.CloudInitConfigDrive)); {
		case source == nil:
		case source.NetworkDataSecretRef != nil:
			secret := &corev1.Secret{}
			err := infra.Get(ctx, client.ObjectKey{Namespace: vmi.Namespace, Name: source.NetworkDataSecretRef.Name}, secret)
			return []byte(cmp.Or(string(secret.Data["networkdata"]), string(secret.Data["networkData"]))), err
		case source.NetworkData != "":
			return []byte(source.NetworkData), nil
		default:
			return base64.StdEncoding.DecodeString(source.NetworkDataBase64)
		}
	}
	return nil, nil
}

// parseNetworkData returns the interfaces of a network configuration version 2, or of a network_data.json. As all of
// cloud-init's renderers but netplan's do, it takes an entry's key for the name, and knows no patterns.
func parseNetworkData(data []byte) ([]device, error) {
	var config struct {
		Ethernets map[string]struct {
			Match struct {
				MAC string `json:"macaddress"`
			} `json:"match"`
		} `json:"ethernets"`
		Links []struct {
			Name string `json:"name"`
			MAC  string `json:"ethernet_mac_address"`
		} `json:"links"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("reading the network data: %w", err)
	}
	var devices []device
	for name, ethernet := range config.Ethernets {
		devices = append(devices, device{name: name, mac: ethernet.Match.MAC})
	}
	for _, link := range config.Links {
		devices = append(devices, device{name: link.Name, mac: link.MAC})
	}
	return devices, nil
}

// updatesNetworkAtBoot reports whether a cloud-config has cloud-init write the network configuration at every boot.
func updatesNetworkAtBoot(cloudConfig string) bool {
	var config struct {
		Updates struct{ Network struct{ When []string } }
	}
	return yaml.Unmarshal([]byte(cloudConfig), &config) == nil && slices.Contains(config.Updates.Network.When, "boot")
}
