package plan_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/cli/manifest"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

func example(t *testing.T, name string) []client.Object {
	reader := manifest.NewReader(plan.FileKinds...)
	NewWithT(t).Expect(reader.ReadPath(testenv.Path("examples", name))).To(Succeed())
	NewWithT(t).Expect(reader.Warnings).To(BeEmpty())
	return reader.Objects
}

func summary(p plan.Plan) []string {
	var lines []string
	for _, m := range p.Machines {
		lines = append(lines, fmt.Sprintf("%s %s/%s %v%s", m.Name, m.Region, m.Zone, m.Zones, m.ErrorReason))
	}
	for _, c := range p.Classes {
		lines = append(lines, fmt.Sprintf("%s=%s %s %v %t", c.Name, c.InfraClass, c.Reach, c.Zones, c.Default))
	}
	for _, c := range p.Withheld {
		lines = append(lines, c.InfraClass+" "+c.Reason)
	}
	return lines
}

var examples = map[string][]string{
	"linstor.yaml": {
		"shop-batch fra/fra-c [fra-c]", "shop-workers fra/ [fra-a fra-b]", "shop-workers-b fra/fra-b [fra-b]",
		"kubevirt=replicated Anywhere [] false", "replicated=replicated Anywhere [] true",
		"replicated-fra-c=replicated-fra-c Zonal [fra-c] false", "stretched=stretched Zonal [fra-a fra-b] false", "local NodeLocal",
	},
	"zonal-ceph.yaml": {
		"analytics-database ams/ams-1 [ams-1]", "analytics-workers ams/ [ams-1 ams-2 ams-3]", "analytics-workers-2 ams/ams-2 [ams-2]",
		"ceph-block=ceph-block Anywhere [] true", "ceph-zonal=ceph-zonal Zonal [ams-1 ams-2 ams-3] false",
		"fast=ceph-nvme Zonal [ams-1] false", "kubevirt=ceph-block Anywhere [] false",
	},
	"local-disks.yaml": {
		"edge-gpu /hall-1 [hall-1]", "edge-workers / []",
		"kubevirt=nfs Anywhere [] false", "nfs=nfs Anywhere [] true", "lvm NodeLocal", "scratch NodeLocal",
	},
}

func TestTheExamplesDoWhatTheirCommentsSay(t *testing.T) {
	for name, want := range examples {
		NewWithT(t).Expect(summary(plan.Make(t.Context(), plan.Files(example(t, name)), topology.Keys{}))).To(Equal(want))
	}
	NewWithT(t).Expect(plan.Make(t.Context(), plan.Files(example(t, "linstor.yaml")), topology.Keys{}).Machines).To(ContainElements(
		And(HaveField("Name", "shop-workers"), HaveField("LiveMigratable.Reason", "Migratable")),
		And(HaveField("Name", "shop-batch"), HaveField("LiveMigratable.Reason", "InterfaceNotLiveMigratable"), HaveField("RestartObstacle", BeEmpty()))))
}

const references = `
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop}, spec: {volumeName: pv}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: other}, spec: {storageClassName: gone}}
- {apiVersion: v1, kind: PersistentVolume, metadata: {name: pv},
   spec: {nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.gke.io/zone, operator: In, values: [z]}]}]}}}}
- {apiVersion: cdi.kubevirt.io/v1beta1, kind: DataVolume, metadata: {name: image}, spec: {storage: {storageClassName: stretched}}}
- {apiVersion: instancetype.kubevirt.io/v1beta1, kind: VirtualMachineClusterPreference, metadata: {name: p},
   spec: {volumes: {preferredStorageClassName: replicated-fra-c}}}
- {apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: owner},
   spec: {failureDomain: fra-a, infrastructureRef: {kind: KubevirtMachine, name: b-owned}}}
- {apiVersion: cluster.x-k8s.io/v1beta1, kind: MachineDeployment, metadata: {name: e-old, namespace: shop},
   spec: {template: {spec: {failureDomain: fra-c, infrastructureRef: {kind: KubevirtMachineTemplate, name: shop-workers}}}}}
- {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: f-lost, namespace: shop},
   spec: {template: {spec: {infrastructureRef: {kind: KubevirtMachineTemplate, name: gone}}}}}
- {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: foreign, namespace: shop},
   spec: {template: {spec: {infrastructureRef: {kind: AWSMachineTemplate, name: gone}}}}}
`

func TestReferencesAreFollowedThroughTheInput(t *testing.T) {
	g := NewWithT(t)
	input := references
	for name, spec := range map[string]string{
		"a-bound":     "template: {spec: {volumes: [{persistentVolumeClaim: {claimName: data}}]}}",
		"b-owned":     "template: {spec: {volumes: [{dataVolume: {name: image}}]}}",
		"c-preferred": "template: {}, preference: {name: p}, dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {}}}]",
		"d-unsaved":   "template: {spec: {volumes: [{persistentVolumeClaim: {claimName: unsaved}}]}}",
	} {
		input += fmt.Sprintf("- {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachine, "+
			"metadata: {name: %s, namespace: shop}, spec: {virtualMachineTemplate: {spec: {%s}}}}\n", name, spec)
	}
	reader := manifest.NewReader(plan.FileKinds...)
	g.Expect(reader.Read("input", strings.NewReader(input))).To(Succeed())

	p := plan.Make(t.Context(), plan.Files(append(reader.Objects, example(t, "linstor.yaml")...)), topology.Keys{})
	g.Expect(summary(p)).To(ContainElements("a-bound /z [z]", "b-owned fra/fra-a [fra-a]", "c-preferred fra/fra-c [fra-c]",
		"d-unsaved / []", "e-old / []TopologyConflict", "f-lost / []TemplateNotFound"))
	g.Expect(p.Machines).NotTo(ContainElement(HaveField("Name", "foreign")))
	g.Expect(p.Notes).To(ConsistOf(ContainSubstring("PersistentVolumeClaim unsaved is not in the input")))
}
