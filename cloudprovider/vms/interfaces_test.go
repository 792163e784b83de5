package vms

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"testing"

	. "github.com/onsi/gomega"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/netconfig"
)

func TestAGuestFindsItsInterfacesAtEveryBootAndKeepsItsPodsMAC(t *testing.T) {
	const (
		kubeadm  = "## template: jinja\n#cloud-config\n"
		talos    = "version: v1alpha1\n"
		ignition = `{"ignition":{}}`
		image    = "{name: root, containerDisk: {image: node}}, {name: data, dataVolume: {name: data}}"
		pod, lan = "{name: pod, bridge: {}}", "{name: lan, bridge: {}}"
	)
	for name, row := range map[string]struct {
		interfaces, volumes, userdata string
		static                        bool
		// described are the keys in the network data.
		described, pinned []string
	}{
		"KubeVirt's own interface":  {described: []string{"enp1s0", "eth0"}},
		"a bridged pod network":     {interfaces: pod + "," + lan, described: []string{"enp1s0", "eth0"}},
		"a binding plugin":          {interfaces: "{name: pod, binding: {name: l2bridge}}", described: []string{"enp1s0", "eth0"}},
		"Multus's default network":  {interfaces: "{name: primary, bridge: {}}", described: []string{"enp1s0", "eth0"}},
		"an ACPI index":             {interfaces: "{name: pod, bridge: {}, acpiIndex: 7}", described: []string{"eno7", "enp1s0", "eth0"}},
		"SR-IOV first":              {interfaces: "{name: lan, sriov: {}}," + pod, described: []string{"enp1s0", "eth0"}},
		"masquerade":                {interfaces: "{name: pod, masquerade: {}}", pinned: []string{"pod"}},
		"a secondary network first": {interfaces: lan + "," + pod, pinned: []string{"lan"}},
		"the user's MAC":            {interfaces: "{name: pod, bridge: {}, macAddress: 02-00-00-00-00-01}", pinned: []string{"pod"}},
		"the user's network data":   {interfaces: lan, volumes: "{name: root, dataVolume: {name: root}}, {name: seed, cloudInitNoCloud: {networkData: x}}"},
		"an unknown name":           {interfaces: "{name: pod, bridge: {}, model: e1000}"},
		"a container disk":          {interfaces: pod, volumes: image},
		"Talos":                     {interfaces: pod, userdata: talos},
		"Ignition":                  {interfaces: lan, userdata: ignition},

		"static":                  {static: true, volumes: image, interfaces: pod + "," + lan, described: []string{"enp1s0", "eth0", "lan"}, pinned: []string{"lan"}},
		"static, the pod second":  {static: true, interfaces: lan + "," + pod, described: []string{"enp2s0", "eth1", "lan"}, pinned: []string{"lan"}},
		"static, Talos":           {static: true, userdata: talos, interfaces: pod + "," + lan, described: []string{"lan"}, pinned: []string{"lan"}},
		"static, an unknown name": {static: true, interfaces: "{name: pod, bridge: {}, model: e1000}," + lan, described: []string{"lan", "pod"}, pinned: []string{"pod", "lan"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			b := blueprint(g, `
template:
  spec:
    domain: {devices: {interfaces: [`+row.interfaces+`]}}
    networks: [{name: pod, pod: {}}, {name: lan, multus: {networkName: lan}}, {name: primary, multus: {networkName: primary, default: true}}]
    volumes: [`+cmp.Or(row.volumes, "{name: root, dataVolume: {name: root}}")+`]`)
			b.Userdata, b.Spec.CloudInit = []byte(cmp.Or(row.userdata, kubeadm)), infrav1.CloudInitNoCloud
			if row.static {
				b.Addresses = map[string][]netconfig.Address{"lan": {{Prefix: netip.MustParsePrefix("192.0.2.7/24")}}}
			}

			vm, secret, err := b.render("infra")

			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(secret.Data).To(HaveKeyWithValue(userdataKey, b.Userdata))
			var data struct{ Ethernets map[string]json.RawMessage }
			if text, given := secret.Data[networkdataKey]; given {
				g.Expect(json.Unmarshal(text, &data)).To(Succeed())
			}
			g.Expect(slices.Sorted(maps.Keys(data.Ethernets))).To(Equal(row.described))
			var pinned []string
			for _, nic := range vm.Spec.Template.Spec.Domain.Devices.Interfaces {
				if nic.MacAddress != "" {
					pinned = append(pinned, nic.Name)
				}
			}
			g.Expect(pinned).To(Equal(row.pinned))
		})
	}
}
