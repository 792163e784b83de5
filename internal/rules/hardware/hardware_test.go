package hardware_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/hardware"
)

type instance = kubevirtv1.VirtualMachineInstance

func addDisks(vmi *instance, count int, hotplugged bool) {
	for range count {
		name := fmt.Sprint("disk-", len(vmi.Spec.Volumes))
		vmi.Spec.Volumes = append(vmi.Spec.Volumes, kubevirtv1.Volume{Name: name, VolumeSource: kubevirtv1.VolumeSource{
			DataVolume: &kubevirtv1.DataVolumeSource{Name: name, Hotpluggable: hotplugged},
		}})
		vmi.Spec.Domain.Devices.Disks = append(vmi.Spec.Domain.Devices.Disks, kubevirtv1.Disk{
			Name: name, DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
		})
	}
}

// worker has what the flavours give one: 4 GiB, an interface, a root disk and a cloud-init disk.
func worker() *instance {
	vmi := &instance{}
	vmi.Spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("4Gi"))}
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{{Name: "default"}}
	addDisks(vmi, 2, false)
	return vmi
}

func TestVirtioPorts(t *testing.T) {
	small := resource.MustParse("2Gi")
	for name, c := range map[string]struct {
		change func(*instance)
		want   int
	}{
		"a worker":                   {func(*instance) {}, 10},
		"with hot-plugged disks":     {func(vmi *instance) { addDisks(vmi, 8, true) }, 10},
		"with another device":        {func(vmi *instance) { vmi.Spec.Domain.Devices.Rng = &kubevirtv1.Rng{} }, 9},
		"with many disks of its own": {func(vmi *instance) { addDisks(vmi, 12, false) }, 7},
		"of 2 GiB":                   {func(vmi *instance) { vmi.Spec.Domain.Memory.Guest = &small }, 4},
		"that has grown since boot":  {func(vmi *instance) { vmi.Status.Memory = &kubevirtv1.MemoryStatus{GuestAtBoot: &small} }, 4},
		"laid out on the root complex": {func(vmi *instance) {
			vmi.Annotations = map[string]string{kubevirtv1.PlacePCIDevicesOnRootComplex: "true"}
		}, 0},
		"sized by its request": {func(vmi *instance) {
			vmi.Spec.Domain.Memory, vmi.Spec.Domain.Resources.Requests = nil, corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("8Gi")}
		}, 10},
	} {
		vmi := worker()
		c.change(vmi)
		ports, limited := hardware.VirtioPorts(vmi)
		NewWithT(t).Expect(ports).To(Equal(c.want), name)
		NewWithT(t).Expect(limited).To(BeTrue(), name)
	}
}

func TestAMachineTypeWithoutPCIeHasNoPortsToRunOutOf(t *testing.T) {
	vmi := worker()
	vmi.Spec.Domain.Machine = &kubevirtv1.Machine{Type: "s390-ccw-virtio"}
	_, limited := hardware.VirtioPorts(vmi)
	NewWithT(t).Expect(limited).To(BeFalse())
}
