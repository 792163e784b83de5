package vms

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func blueprint(g Gomega, spec string) Blueprint {
	raw, err := yaml.YAMLToJSON([]byte(spec))
	g.Expect(err).NotTo(HaveOccurred())
	return Blueprint{
		Owner: Owner{Name: "m", Namespace: "team", ClusterName: "c", ClusterID: "id"},
		Role:  infrav1.RoleWorker,
		Spec:  &infrav1.KubevirtMachineSpec{VirtualMachineTemplate: infrav1.VirtualMachineTemplateSpec{Spec: runtime.RawExtension{Raw: raw}}},
	}
}

func TestFieldsOfANewerKubeVirtReachTheVM(t *testing.T) {
	g := NewWithT(t)
	b := blueprint(g, `
newTop: 9007199254740993
dataVolumeTemplates:
- {metadata: {name: root}, spec: {newInTemplate: [1, 2], storage: {}}}
template:
  spec:
    domain: {devices: {disks: [{name: root, newInDisk: false}]}}
    volumes:
    - {name: root, dataVolume: {name: root, newInVolume: "x"}}
    - {name: other, newSource: {a: b}}
`)
	vm, _, err := b.render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	whole, err := withUnknownFields(vm, &b.Spec.VirtualMachineTemplate)
	g.Expect(err).NotTo(HaveOccurred())
	text, err := json.Marshal(whole)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(string(text)).To(And(
		ContainSubstring(`"newTop":9007199254740993`),
		ContainSubstring(`"newInTemplate":[1,2]`),
		ContainSubstring(`{"name":"root","newInDisk":false}`),
		ContainSubstring(`"dataVolume":{"name":"m-root","newInVolume":"x"}`),
		ContainSubstring(`{"name":"other","newSource":{"a":"b"}}`),
	))
}

func TestOnlyTheTemplatesOwnDisksAreRenamed(t *testing.T) {
	g := NewWithT(t)
	vm, _, err := blueprint(g, `
dataVolumeTemplates: [{metadata: {name: root}}, {metadata: {name: m-root}}]
template:
  spec:
    volumes:
    - {name: a, dataVolume: {name: root}}
    - {name: b, persistentVolumeClaim: {claimName: m-root}}
    - {name: c, dataVolume: {name: shared}}
`).render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(vm.Spec.DataVolumeTemplates).To(HaveExactElements(HaveField("Name", "m-root"), HaveField("Name", "m-m-root")))
	g.Expect(vm.Spec.Template.Spec.Volumes[:3]).To(HaveExactElements(
		HaveField("DataVolume.Name", "m-root"), HaveField("PersistentVolumeClaim.ClaimName", "m-m-root"), HaveField("DataVolume.Name", "shared")))
}

func TestATemplateCannotForgeOwnership(t *testing.T) {
	g := NewWithT(t)
	b := blueprint(g, `template: {metadata: {labels: {mine: "1", cluster.x-k8s.io/role: control-plane}}}`)
	b.Spec.VirtualMachineTemplate.ObjectMeta.Labels = map[string]string{"mine": "1", infrav1.ClusterID: "a neighbour's"}
	vm, _, err := b.render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	want := map[string]string{
		"mine": "1", "name": "m", "kubevirt.io/vm": "m",
		"cluster.x-k8s.io/cluster-name": "c", "cluster.x-k8s.io/role": "worker", "berth.cluster.x-k8s.io/cluster-id": "id",
		"capk.cluster.x-k8s.io/kubevirt-machine-name": "m", "capk.cluster.x-k8s.io/kubevirt-machine-namespace": "team",
	}
	g.Expect(vm.Labels).To(Equal(want))
	g.Expect(vm.Spec.Template.ObjectMeta.Labels).To(Equal(want))
}

func TestRecordsThatATemplateCopiedFromAnotherVMAreDropped(t *testing.T) {
	g := NewWithT(t)
	other := &metav1.ObjectMeta{Annotations: map[string]string{"mine": "1"}}
	record.Addresses{ByInterface: map[string][]netip.Addr{"default": {netip.MustParseAddr("192.0.2.7")}}}.Write(other)
	record.Guests{All: []record.Guest{{Volumes: []string{"pvc-1"}}}}.Write(other)
	record.Placement{Zone: "a"}.Write(other)
	b := blueprint(g, `template: {}`)
	b.Spec.VirtualMachineTemplate.ObjectMeta.Annotations = other.Annotations
	vm, _, err := b.render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(State{VM: vm}.IPs()).To(BeEmpty())
	g.Expect(record.ReadGuests(vm)).To(BeZero())
	g.Expect(record.ReadPlacement(vm)).To(HaveField("Zone", ""))
	g.Expect(vm.Annotations).To(HaveKeyWithValue("mine", "1"))
}

func TestTheTemplatesOwnCloudInitVolumeGetsTheUserdata(t *testing.T) {
	g := NewWithT(t)
	vm, _, err := blueprint(g, `template: {spec: {volumes: [{name: seed, cloudInitNoCloud: {networkData: "version: 2"}}]}}`).render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(vm.Spec.Template.Spec.Volumes).To(ConsistOf(HaveField("CloudInitNoCloud",
		And(HaveField("UserDataSecretRef.Name", "m-userdata"), HaveField("NetworkData", "version: 2")))))
	g.Expect(vm.Spec.Template.Spec.Domain.Devices.Disks).To(ConsistOf(HaveField("Name", "seed")))

	_, _, err = blueprint(g, `template: {spec: {volumes: [{name: seed, cloudInitNoCloud: {userData: "#cloud-config"}}]}}`).render("infra")
	g.Expect(err).To(MatchError(ContainSubstring("volume seed has userdata of its own")))
}

func TestANameThatCannotBeALabelIsRefused(t *testing.T) {
	g := NewWithT(t)
	b := blueprint(g, `template: {}`)
	b.Owner.Name = strings.Repeat("m", 64)
	g.Expect(b.render("infra")).Error().To(MatchError(ContainSubstring("no more than 63")))
}

func TestSiblingsPreferDifferentHostsUnlessTheTemplateSaysOtherwise(t *testing.T) {
	for name, row := range map[string]struct {
		spec, role, deployment string
		policy                 infrav1.HostSpread
		avoids                 string
	}{
		"a deployment":    {role: "worker", deployment: "md", avoids: "berth.cluster.x-k8s.io/cluster-id=id,cluster.x-k8s.io/deployment-name=md,cluster.x-k8s.io/role=worker"},
		"a control plane": {role: "control-plane", avoids: "berth.cluster.x-k8s.io/cluster-id=id,cluster.x-k8s.io/role=control-plane"},
		"a lone machine":  {role: "worker"},
		"switched off":    {role: "control-plane", policy: infrav1.HostSpreadNone},
		"own affinity":    {role: "control-plane", spec: "affinity: {podAffinity: {}}"},
		"own constraints": {role: "control-plane", spec: "topologySpreadConstraints: [{topologyKey: rack}]"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			b := blueprint(g, "template: {spec: {"+row.spec+"}}")
			b.Role, b.Deployment, b.Spec.Placement.HostSpread = row.role, row.deployment, row.policy
			vm, _, err := b.render("infra")
			g.Expect(err).NotTo(HaveOccurred())
			affinity := vm.Spec.Template.Spec.Affinity
			if row.avoids == "" {
				g.Expect(affinity).To(Or(BeNil(), HaveField("PodAntiAffinity", BeNil())))
				return
			}
			term := affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].PodAffinityTerm
			selector := labels.SelectorFromSet(term.LabelSelector.MatchLabels)
			g.Expect(selector.String()).To(Equal(row.avoids))
			g.Expect(selector.Matches(labels.Set(vm.Spec.Template.ObjectMeta.Labels))).To(BeTrue())
		})
	}
}

func TestAGuestWhoseNodeWouldGetAnotherNameIsRefused(t *testing.T) {
	for _, row := range []struct{ name, hostname, userdata, cause string }{
		{name: "m", hostname: "m"},
		{name: "m", hostname: "node", userdata: "kubeadm join", cause: "sets the hostname node"},
		{name: "shop.eu-x", userdata: "endpoint: shop.eu-x.example.com", cause: "cannot have a dot"},
		{name: "shop.eu-x", hostname: "shop", cause: "cannot have a dot"},
		{name: "shop.eu-x", userdata: "nodeRegistration:\n  name: shop.eu-x\n"},
	} {
		g := NewWithT(t)
		b := blueprint(g, `template: {spec: {hostname: "`+row.hostname+`"}}`)
		b.Owner.Name, b.Userdata = row.name, []byte(row.userdata)
		if _, _, err := b.render("infra"); row.cause == "" {
			g.Expect(err).NotTo(HaveOccurred())
		} else {
			g.Expect(err).To(MatchError(ContainSubstring(row.cause)), "%+v", row)
		}
	}
}

func TestTheCloudInitDiskComesAfterThoseThatKubeVirtWouldAdd(t *testing.T) {
	g := NewWithT(t)
	vm, _, err := blueprint(g, `
template:
  spec:
    domain: {devices: {filesystems: [{name: share, virtiofs: {}}]}}
    volumes: [{name: root, dataVolume: {name: root}}, {name: share, configMap: {name: share}}]
`).render("infra")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(vm.Spec.Template.Spec.Domain.Devices.Disks).To(HaveExactElements(HaveField("Name", "root"), HaveField("Name", cloudInitVolume)))
}
