package capacity_test

import (
	"encoding/json"
	"testing"

	. "github.com/onsi/gomega"
	kubevirtv1 "kubevirt.io/api/core/v1"
	instancetypev1 "kubevirt.io/api/instancetype/v1beta1"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/capacity"
)

func parse[T any](g Gomega, text string) *T {
	var value *T
	g.Expect(yaml.UnmarshalStrict([]byte(text), &value)).To(Succeed())
	return value
}

func TestCapacityIsWhatTheGuestSees(t *testing.T) {
	g := NewWithT(t)
	for _, row := range []struct{ domain, instancetype, want string }{
		{domain: "", want: "cpu: '1'"},
		{domain: "cpu: {sockets: 2, cores: 3}, memory: {guest: 8Gi}, resources: {requests: {cpu: 1, memory: 4Gi}}", want: "{cpu: '6', memory: 8Gi}"},
		{domain: "cpu: {model: host-model}, resources: {requests: {cpu: 1500m, memory: 4Gi}, limits: {memory: 6Gi}}", want: "{cpu: '2', memory: 4Gi}"},
		{domain: "resources: {requests: {cpu: 1}, limits: {cpu: 4, memory: 6Gi}}", want: "{cpu: '4', memory: 6Gi}"},
		{
			domain: "devices: {gpus: [{name: a, deviceName: nvidia.com/A10}, {name: b, deviceName: nvidia.com/T4}, {name: c, deviceName: amd.com/MI210}]}",
			want:   "{cpu: '1', nvidia.com/gpu: '2', amd.com/gpu: '1'}",
		},
		{
			instancetype: "{cpu: {guest: 8}, memory: {guest: 32Gi}, gpus: [{name: a, deviceName: nvidia.com/A10}]}",
			want:         "{cpu: '8', memory: 32Gi, nvidia.com/gpu: '1'}",
		},
	} {
		vm := parse[kubevirtv1.VirtualMachineSpec](g, "template: {spec: {domain: {"+row.domain+"}}}")
		g.Expect(json.Marshal(capacity.Of(vm, parse[instancetypev1.VirtualMachineInstancetypeSpec](g, row.instancetype)))).To(MatchYAML(row.want))
	}
}

func TestEphemeralStorageIsTheSizeOfTheRootDisk(t *testing.T) {
	const (
		templates = `dataVolumeTemplates: [
			{metadata: {name: a}, spec: {storage: {resources: {requests: {storage: 30Gi}}}}},
			{metadata: {name: b}, spec: {pvc: {resources: {requests: {storage: 500Gi}}}}},
			{metadata: {name: c}, spec: {storage: {}}}]`
		volumes = `volumes: [
			{name: seed, cloudInitNoCloud: {}}, {name: a, dataVolume: {name: a}}, {name: b, persistentVolumeClaim: {claimName: b}},
			{name: sizeless, dataVolume: {name: c}}, {name: image, containerDisk: {image: node}}]`
	)
	for disks, want := range map[string]string{
		"":                                    "30Gi",
		"{name: b}, {name: a}":                "500Gi",
		"{name: a}, {name: b, bootOrder: 1}":  "500Gi",
		"{name: image, cdrom: {}}, {name: a}": "30Gi",
		"{name: image}, {name: a}":            "0",
		"{name: sizeless}, {name: a}":         "0",
	} {
		g := NewWithT(t)
		vm := parse[kubevirtv1.VirtualMachineSpec](g, "{"+templates+", template: {spec: {"+volumes+", domain: {devices: {disks: ["+disks+"]}}}}}")
		offered := capacity.Of(vm, nil)
		g.Expect(offered.StorageEphemeral().String()).To(Equal(want), disks)
	}
}

func TestThePlatformComesFromTheTemplateAndElseFromTheHosts(t *testing.T) {
	g := NewWithT(t)
	for _, row := range []struct{ vm, hosts, architecture, system string }{
		{"template: {}", "", "", "linux"},
		{"template: {}", "arm64", "arm64", "linux"},
		{"template: {}", "riscv64", "", "linux"},
		{"template: {spec: {architecture: s390x}}", "arm64", "s390x", "linux"},
		{"{template: {}, preference: {name: windows.2k22}}", "amd64", "amd64", "windows"},
	} {
		g.Expect(capacity.NodeInfo(parse[kubevirtv1.VirtualMachineSpec](g, row.vm), row.hosts)).
			To(Equal(infrav1.NodeInfo{Architecture: row.architecture, OperatingSystem: row.system}))
	}
}
