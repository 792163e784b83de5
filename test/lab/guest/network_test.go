package guest

import (
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

func bridged(root kubevirtv1.VolumeSource, mac string) *kubevirtv1.VirtualMachineInstance {
	vmi := &kubevirtv1.VirtualMachineInstance{}
	vmi.OwnerReferences = []metav1.OwnerReference{{UID: "vm", Controller: new(true)}}
	vmi.Spec.Volumes = []kubevirtv1.Volume{{Name: "root", VolumeSource: root}}
	vmi.Spec.Domain.Devices.Disks = []kubevirtv1.Disk{{Name: "root"}}
	vmi.Spec.Networks = []kubevirtv1.Network{*kubevirtv1.DefaultPodNetwork()}
	vmi.Spec.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
	vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", MAC: mac}}
	return vmi
}

func TestAPersistentGuestStaysOfflineWithAnotherMACUnlessSoConfigured(t *testing.T) {
	persistent := kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: "root"}}
	for name, row := range map[string]struct {
		root                     kubevirtv1.VolumeSource
		networkData, cloudConfig string
		returns                  bool
	}{
		"no network data":  {root: persistent},
		"matched by MAC":   {root: persistent, networkData: `ethernets: {enp1s0: {match: {macaddress: "02:00:00:00:00:01"}}}`},
		"named in NoCloud": {root: persistent, networkData: `ethernets: {enp1s0: {}}`, returns: true},
		"named on a drive": {root: persistent, networkData: `{"links": [{"name": "enp1s0"}]}`, returns: true},
		"updated at boot":  {root: persistent, cloudConfig: `updates: {network: {when: [boot]}}`, returns: true},
		"a container disk": {root: kubevirtv1.VolumeSource{ContainerDisk: &kubevirtv1.ContainerDiskSource{}}, returns: true},
	} {
		t.Run(name, func(t *testing.T) {
			g, disks := NewWithT(t), &rootDisks{}
			boot := func(mac string) error {
				return disks.connect(bridged(row.root, mac), []byte(row.networkData), updatesNetworkAtBoot(row.cloudConfig))
			}
			g.Expect(boot("02:00:00:00:00:01")).To(Succeed())
			g.Expect(boot("02:00:00:00:00:02") == nil).To(Equal(row.returns))
			g.Expect(boot("02:00:00:00:00:01")).To(Succeed())
		})
	}
}

func TestThePodNetworkCutsOffAForeignMAC(t *testing.T) {
	g := NewWithT(t)
	vmi := bridged(kubevirtv1.VolumeSource{}, "02:00:00:00:00:01")
	nic := &vmi.Spec.Domain.Devices.Interfaces[0]
	nic.MacAddress = "02:00:00:00:00:01"
	g.Expect(new(rootDisks).connect(vmi, nil, false)).To(MatchError(ContainSubstring("not the Pod's MAC address")))

	nic.InterfaceBindingMethod = kubevirtv1.DefaultMasqueradeNetworkInterface().InterfaceBindingMethod
	g.Expect(new(rootDisks).connect(vmi, nil, false)).To(Succeed())
}
