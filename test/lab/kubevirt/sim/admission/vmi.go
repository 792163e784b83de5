package admission

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	maxDisks       = 256
	maxSerial      = 256
	maxInlineBytes = 2048
)

var (
	serialPattern      = regexp.MustCompile(`^[A-Za-z0-9_.+-]*$`)
	evictionStrategies = []kubevirtv1.EvictionStrategy{
		kubevirtv1.EvictionStrategyNone, kubevirtv1.EvictionStrategyExternal,
		kubevirtv1.EvictionStrategyLiveMigrate, kubevirtv1.EvictionStrategyLiveMigrateIfPossible,
	}
)

func defaultMachine(spec *kubevirtv1.VirtualMachineInstanceSpec) {
	spec.Architecture = cmp.Or(spec.Architecture, "amd64")
	spec.Domain.Machine = cmp.Or(spec.Domain.Machine, &kubevirtv1.Machine{Type: "q35"})
}

func (w *Webhooks) defaultVMI(ctx context.Context, vmi *kubevirtv1.VirtualMachineInstance) error {
	config, err := virt.ReadConfig(ctx, w.Client)
	if err == nil {
		DefaultVMI(config, vmi)
	}
	return err
}

// DefaultVMI fills in a new VMI. One with no network gets the pod network, bridged unless the cluster says otherwise.
func DefaultVMI(config *virt.Config, vmi *kubevirtv1.VirtualMachineInstance) {
	controllerutil.AddFinalizer(vmi, kubevirtv1.VirtualMachineInstanceFinalizer)
	spec, devices := &vmi.Spec, &vmi.Spec.Domain.Devices
	defaultMachine(spec)
	spec.EvictionStrategy = new(config.Eviction(vmi))
	if len(spec.Networks)+len(devices.Interfaces) > 0 || devices.AutoattachPodInterface != nil && !*devices.AutoattachPodInterface {
		return
	}
	spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
	if network := config.NetworkConfiguration; network != nil && network.NetworkInterface == string(kubevirtv1.MasqueradeInterface) {
		devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultMasqueradeNetworkInterface()}
	}
}

func validateVMI(_ context.Context, old, vmi *kubevirtv1.VirtualMachineInstance) error {
	if old == nil {
		return CheckVMI(vmi)
	}
	if !equality.Semantic.DeepEqual(old.Spec, vmi.Spec) {
		return invalid("spec", "update of VMI object is restricted")
	}
	return nil
}

// CheckVMI refuses a new VMI that KubeVirt would refuse.
func CheckVMI(vmi *kubevirtv1.VirtualMachineInstance) error {
	var found causes
	found.checkSpec("spec", &vmi.Spec)
	domain := vmi.Spec.Domain
	_, requested := domain.Resources.Requests[corev1.ResourceMemory]
	_, limited := domain.Resources.Limits[corev1.ResourceMemory]
	if !requested && !limited && (domain.Memory == nil || domain.Memory.Guest == nil && domain.Memory.Hugepages == nil) {
		found.addf("spec.domain.memory.guest", "no memory requested, at least one of 'spec.domain.memory.guest', "+
			"'spec.domain.memory.hugepages.size' or 'spec.domain.resources.requests.memory' must be set")
	}
	return found.err()
}

// CheckHotplug refuses a change of a running VMI's volumes that KubeVirt would refuse.
func CheckHotplug(old, vmi *kubevirtv1.VirtualMachineInstance) error {
	var found causes
	for _, volume := range virt.Hotplugged(&vmi.Spec) {
		if virt.FindVolume(&old.Spec, volume.Name) == nil {
			found.checkHotplugDisk("spec", "Hotplug configuration", volume.Name, virt.FindDisk(&vmi.Spec, volume.Name))
		}
	}
	found.checkSpec("spec", &vmi.Spec)
	return found.err()
}

func (c *causes) checkSpec(field string, spec *kubevirtv1.VirtualMachineInstanceSpec) {
	if strategy := spec.EvictionStrategy; strategy != nil && !slices.Contains(evictionStrategies, *strategy) {
		c.addf(field+".evictionStrategy", "%s.evictionStrategy is set with an unrecognized option: %s", field, *strategy)
	}
	if len(spec.Volumes) > maxDisks || len(spec.Domain.Devices.Disks) > maxDisks {
		c.addf(field+".volumes", "%s.volumes list exceeds the %d element limit in length", field, maxDisks)
	}
	for i := range spec.Domain.Devices.Disks {
		c.checkDisk(fmt.Sprintf("%s.domain.devices.disks[%d]", field, i), spec, &spec.Domain.Devices.Disks[i])
	}
	for i := range spec.Volumes {
		c.checkVolume(fmt.Sprintf("%s.volumes[%d]", field, i), spec, &spec.Volumes[i])
	}
	c.checkNetworks(field, spec)
}

func (c *causes) checkDisk(field string, spec *kubevirtv1.VirtualMachineInstanceSpec, disk *kubevirtv1.Disk) {
	switch {
	case virt.FindDisk(spec, disk.Name) != disk:
		c.addf(field, "%s and an earlier disk must not have the same Name.", field)
	case virt.FindVolume(spec, disk.Name) == nil && disk.CDRom == nil:
		c.addf(field, "%s.Name '%s' not found.", field, disk.Name)
	case len(validation.IsDNS1123Label(disk.Name)) > 0:
		c.addf(field, "%s.name: %s", field, validation.IsDNS1123Label(disk.Name)[0])
	case !serialPattern.MatchString(disk.Serial):
		c.addf(field, "%s must be made up of the following characters [A-Za-z0-9_.+-], if specified", field)
	case len(disk.Serial) > maxSerial:
		c.addf(field, "%s must be less than or equal to %d in length, if specified", field, maxSerial)
	}
}

func (c *causes) checkVolume(field string, spec *kubevirtv1.VirtualMachineInstanceSpec, volume *kubevirtv1.Volume) {
	var inline []string
	if source := volume.CloudInitNoCloud; source != nil {
		inline = []string{source.UserData, source.NetworkData}
	} else if source := volume.CloudInitConfigDrive; source != nil {
		inline = []string{source.UserData, source.NetworkData}
	}
	switch {
	case virt.FindVolume(spec, volume.Name) != volume:
		c.addf(field, "%s and an earlier volume must not have the same Name.", field)
	case volume.VolumeSource == kubevirtv1.VolumeSource{}:
		c.addf(field, "%s must have exactly one source type set", field)
	case slices.ContainsFunc(inline, func(data string) bool { return len(data) > maxInlineBytes }):
		c.addf(field, "%s userdata exceeds %d byte limit. Should use UserDataSecretRef for larger data.", field, maxInlineBytes)
	}
}

func (c *causes) checkNetworks(field string, spec *kubevirtv1.VirtualMachineInstanceSpec) {
	interfaces := spec.Domain.Devices.Interfaces
	for i, network := range spec.Networks {
		if !slices.ContainsFunc(interfaces, func(nic kubevirtv1.Interface) bool { return nic.Name == network.Name }) {
			c.addf(field+".networks", "%s.networks[%d].name '%s' not found.", field, i, network.Name)
		}
	}
	for i, nic := range interfaces {
		n := slices.IndexFunc(spec.Networks, func(network kubevirtv1.Network) bool { return network.Name == nic.Name })
		if n < 0 {
			c.addf(field+".domain.devices.interfaces", "%s.domain.devices.interfaces[%d].name '%s' not found.", field, i, nic.Name)
		} else if nic.Masquerade != nil && spec.Networks[n].Pod == nil {
			c.addf(field+".domain.devices.interfaces", "Masquerade interface only implemented with pod network")
		}
	}
}

func (c *causes) checkHotplugDisk(field, subject, name string, disk *kubevirtv1.Disk) {
	switch bus := virt.Bus(disk); {
	case disk == nil:
		c.addf(field, "%s for [%s] requires the disk field to be set.", subject, name)
	case disk.Disk == nil && disk.LUN == nil:
		c.addf(field, "%s for [%s] requires diskDevice of type 'disk' or 'lun' to be used.", subject, name)
	case disk.Disk != nil && bus != kubevirtv1.DiskBusSCSI && bus != kubevirtv1.DiskBusVirtio:
		c.addf(field, "%s for disk [%s] requires bus to be 'scsi' or 'virtio'. [%s] is not permitted.", subject, name, bus)
	case disk.Disk == nil && bus != kubevirtv1.DiskBusSCSI:
		c.addf(field, "%s for LUN [%s] requires bus to be 'scsi'. [%s] is not permitted.", subject, name, bus)
	case disk.DedicatedIOThread != nil && *disk.DedicatedIOThread && bus != kubevirtv1.DiskBusVirtio:
		c.addf(field, "%s for [%s] requires virtio bus for IOThreads.", subject, name)
	}
}
