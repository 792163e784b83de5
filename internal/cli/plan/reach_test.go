package plan_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/cli/manifest"
	"github.com/capi-berth/berth/internal/cli/plan"
	"github.com/capi-berth/berth/internal/rules/topology"
)

const (
	ceph, ebs, cinder, longhorn = "rook-ceph.rbd.csi.ceph.com", "ebs.csi.aws.com", "cinder.csi.openstack.org", "driver.longhorn.io"
	cinderZone                  = "topology.cinder.csi.openstack.org/zone"
	arrayKey                    = "csi-powerstore.dellemc.com/array-iscsi"
	masquerade                  = "networks: [{name: main, pod: {}}], domain: {devices: {interfaces: [{name: main, masquerade: {}}]}}"
)

var standardKeys = strings.NewReplacer("ZONE", "topology.kubernetes.io/zone", "REGION", "topology.kubernetes.io/region")

// class returns the late-binding class c. Each of the allowed is "KEY=a,b", and all make one term.
func class(provisioner, parameters string, allowed ...string) string {
	topologies := ""
	for i, text := range allowed {
		key, values, _ := strings.Cut(text, "=")
		allowed[i] = fmt.Sprintf("{key: %s, values: [%s]}", key, values)
		topologies = "{matchLabelExpressions: [" + strings.Join(allowed[:i+1], ", ") + "]}"
	}
	return fmt.Sprintf("- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: c}, provisioner: %s, "+
		"volumeBindingMode: WaitForFirstConsumer, parameters: {%s}, allowedTopologies: [%s]}\n", provisioner, parameters, topologies)
}

// pools takes each pool as "zone=a rack=x".
func pools(all ...string) string {
	for i, pool := range all {
		all[i] = `{"domainSegments": [{"domainLabel": "` + strings.NewReplacer("=", `", "value": "`, " ", `"}, {"domainLabel": "`).Replace(pool) + `"}]}`
	}
	return "topologyConstrainedPools: '[" + strings.Join(all, ", ") + "]'"
}

func profile(accessModes ...string) string {
	for i, mode := range accessModes {
		accessModes[i] = "{accessModes: [" + mode + "], volumeMode: Block}"
	}
	return "- {apiVersion: cdi.kubevirt.io/v1beta1, kind: StorageProfile, metadata: {name: c}, status: {storageClass: c, claimPropertySets: [" +
		strings.Join(accessModes, ", ") + "]}}\n"
}

func nodes(labels ...string) (text string) {
	for i, own := range labels {
		text += fmt.Sprintf("- {apiVersion: v1, kind: Node, metadata: {name: host-%d, labels: {%s}}}\n", i, own)
	}
	return text
}

// template returns the template t, which has a disk of class c unless storage is "none".
func template(storage, vmi string) string {
	disks := "dataVolumeTemplates: [{metadata: {name: root}, spec: {storage: {storageClassName: c, " + storage + "}}}], template: {spec: {volumes: [{name: root, dataVolume: {name: root}}], "
	if storage == "none" {
		disks = "template: {spec: {"
	}
	return "- {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: KubevirtMachineTemplate, metadata: {name: t}, " +
		"spec: {template: {spec: {virtualMachineTemplate: {spec: {" + disks + vmi + "}}}}}}}}\n"
}

// deployment returns the deployment d of the template t.
func deployment(failureDomain string) string {
	return "- {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, metadata: {name: d}, spec: {template: {spec: " +
		"{failureDomain: " + failureDomain + ", infrastructureRef: {kind: KubevirtMachineTemplate, name: t}}}}}\n"
}

func planFrom(t *testing.T, input string) plan.Plan {
	reader := manifest.NewReader(plan.FileKinds...)
	NewWithT(t).Expect(reader.Read("input", strings.NewReader(standardKeys.Replace(input)))).To(Succeed())
	return plan.Make(t.Context(), plan.Files(reader.Objects), topology.Keys{})
}

// outcome has the machines as "name region/zone [zones]", and class c as "reach [regions] [zones]" or why it is withheld.
func outcome(p plan.Plan) string {
	parts := summary(plan.Plan{Machines: p.Machines})
	for _, c := range p.Classes {
		if c.Name == "c" {
			parts = append(parts, fmt.Sprint(c.Reach, " ", c.Regions, c.Zones))
		}
	}
	for _, c := range p.Withheld {
		parts = append(parts, c.Reason)
	}
	return strings.Join(parts, "; ")
}

func TestUntidyClassesGetTheirTrueZones(t *testing.T) {
	disk := template("", "")
	array := class("csi-powerstore.dellemc.com", "", arrayKey+"='true'") + profile("ReadWriteMany")
	partOfB := nodes("ZONE: a", "ZONE: b", "ZONE: b, "+arrayKey+": 'true'")
	twoRegions := nodes("REGION: east, ZONE: nova", "REGION: east, ZONE: east-2", "REGION: west, ZONE: nova")
	zoneID := class(ebs, "", "topology.k8s.aws/zone-id=id-1")
	adapter := class("csi.hpe.com", "", "csi.hpe.com/zone=fc") + profile("ReadWriteMany")

	for name, row := range map[string]struct{ input, want string }{
		"a zone's name in two regions": {class(cinder, "", cinderZone+"=nova", "REGION=east") + disk, "t east/nova [nova]; Zonal [east] [nova]"},
		"one region":                   {class(ceph, "", "REGION=east"), "Zonal [east] []"},
		"one region of two":            {class(ceph, "", "REGION=east") + twoRegions, "Zonal [east] [east-2 nova]"},
		"the only region":              {class(ceph, "", "REGION=east") + nodes("REGION: east, ZONE: a"), "Anywhere [] []"},
		"zones in two regions":         {class(ebs, "") + twoRegions + disk + deployment("east-2"), "d east/east-2 [east-2]; t / []; Zonal [east west] [east-2 nova]"},
		"a volume for each region":     {class(longhorn, "volumeTopology: regional") + twoRegions, "Zonal [east west] [east-2 nova]"},

		"vSphere's keys": {
			class("csi.vsphere.vmware.com", "", "topology.csi.vmware.com/k8s-zone=room-a", "topology.csi.vmware.com/k8s-region=campus") + disk,
			"t campus/room-a [room-a]; Zonal [campus] [room-a]",
		},
		"a zone's ID":               {zoneID + nodes("ZONE: a, topology.k8s.aws/zone-id: id-1", "ZONE: b") + disk, "t /a [a]; Zonal [] [a]"},
		"a zone's ID without hosts": {zoneID + disk, "t / []; Unknown"},
		"a zone's ID elsewhere":     {zoneID + nodes("ZONE: a, topology.k8s.aws/zone-id: id-1", "ZONE: b") + disk + deployment("b"), "d / []TopologyConflict; t /a [a]; Zonal [] [a]"},
		"Hetzner's location": {
			class("csi.hetzner.cloud", "", "csi.hetzner.cloud/location=fsn1") + nodes("ZONE: fsn1-dc14, csi.hetzner.cloud/location: fsn1", "ZONE: hel1-dc2"),
			"Zonal [] [fsn1-dc14]",
		},
		"a key that every host has": {class(ceph, "", "kubernetes.io/os=linux") + nodes("ZONE: a, kubernetes.io/os: linux", "ZONE: b, kubernetes.io/os: linux"), "Anywhere [] []"},
		"a key that no host has":    {zoneID + nodes("ZONE: a"), "NoZones"},

		"an array for one zone":        {array + nodes("ZONE: a", "ZONE: b, "+arrayKey+": 'true'"), "Zonal [] [b]"},
		"an array for part of one":     {array + partOfB, "PartOfZone"},
		"and workers that roam":        {array + partOfB + template("none", "") + deployment("b"), "d /b [b]; t / []; PartOfZone"},
		"and workers on its disks":     {array + partOfB + disk, "t /b [b]; Zonal [] [b]"},
		"and workers with a selector":  {array + partOfB + template("none", "nodeSelector: {"+arrayKey+": 'true'}"), "t / []; Anywhere [] []"},
		"an array for one and a half":  {array + nodes("ZONE: a, "+arrayKey+": 'true'", "ZONE: b", "ZONE: b, "+arrayKey+": 'true'"), "Zonal [] [a]"},
		"an array without any zones":   {array + nodes("", arrayKey+": 'true'"), "PartOfZone"},
		"a Node that runs no VMs":      {array + nodes("ZONE: b", "ZONE: b, kubevirt.io/schedulable: 'true', "+arrayKey+": 'true'"), "Anywhere [] []"},
		"a pool":                       {class(ceph, pools("zone=north")) + disk, "t /north [north]; Zonal [] [north]"},
		"a failure domain and no pool": {class(ceph, pools("zone=a", "zone=b")) + disk + deployment("c"), "d / []TopologyConflict; t / [a b]; Zonal [] [a b]"},
		"a pool in a region":           {class(ceph, pools("region=east zone=nova")) + disk, "t east/nova [nova]; Zonal [east] [nova]"},
		"pools for racks":              {class(ceph, pools("rack=r1", "rack=r2")), "Unknown"},
		"pools for a zone's racks":     {class(ceph, pools("zone=a rack=r1", "zone=a rack=r2")) + disk, "t /a [a]; Unknown"},

		"strictTopology":  {class(longhorn, "strictTopology: 'true'"), "Zonal [] []"},
		"OCI":             {class("blockvolume.csi.oraclecloud.com", "") + profile("ReadWriteMany") + nodes("ZONE: a", "ZONE: b"), "Zonal [] [a b]"},
		"in-tree EBS":     {class("kubernetes.io/aws-ebs", "", "ZONE=north") + profile("ReadWriteOnce"), "Zonal [] [north]"},
		"in-tree zones":   {class("kubernetes.io/gce-pd", "zones: 'a, b'") + disk, "t / [a b]; Zonal [] [a b]"},
		"a Cinder's own":  {class(cinder, "availability: blockstore", cinderZone+"=az1,az2") + disk, "t / [az1 az2]; Zonal [] [az1 az2]"},
		"the same, hosts": {class(cinder, "availability: blockstore") + nodes("ZONE: az1", "ZONE: az2") + disk, "t / []; Zonal [] [az1 az2]"},
		"a host's too":    {class(cinder, "availability: az1") + nodes("ZONE: az1", "ZONE: az2") + disk, "t /az1 [az1]; Zonal [] [az1]"},

		"an adapter":           {adapter + disk + deployment("north"), "d /north [north]; t / []; Unknown"},
		"an adapter and hosts": {adapter + nodes("ZONE: a, csi.hpe.com/zone: fc", "ZONE: b") + disk, "t /a [a]; Zonal [] [a]"},
		"a driver's own names": {class(ebs, "", "topology.ebs.csi.aws.com/zone=one") + nodes("ZONE: a, topology.ebs.csi.aws.com/zone: one", "ZONE: b") + disk, "t /a [a]; Zonal [] [a]"},

		"no modes":            {class("io.openebs.csi-mayastor", "") + profile(), "NoModes"},
		"no modes in Trident": {class("csi.trident.netapp.io", "") + profile(), "NoModes"},
		"modes by hand":       {class("io.openebs.csi-mayastor", "") + profile("ReadWriteOnce"), "Anywhere [] []"},
	} {
		t.Run(name, func(t *testing.T) { NewWithT(t).Expect(outcome(planFrom(t, row.input))).To(Equal(row.want)) })
	}
}

func TestAClassThatMayHaveNoModesIsTheLastChoiceForTheDefault(t *testing.T) {
	p := planFrom(t, class("io.openebs.csi-mayastor", "")+strings.Replace(class("nfs.csi.k8s.io", ""), "name: c", "name: nfs", 1))
	NewWithT(t).Expect(p.Classes).To(ContainElement(And(HaveField("Name", "nfs"), HaveField("Default", true))))
}

func TestWhatOnlyHostsCouldTellIsNoted(t *testing.T) {
	g, zoneID := NewWithT(t), class(ebs, "", "topology.k8s.aws/zone-id=id-1")
	g.Expect(planFrom(t, zoneID).Notes).To(ConsistOf(ContainSubstring("add the Nodes")))
	g.Expect(planFrom(t, class(ebs, "", "ZONE=z")+nodes("ZONE: a")+template("", "")).Notes).To(ConsistOf(ContainSubstring("no host has the labels")))
}

func TestMigrationIsPredictedByWhatTheClassAndTheBindingGive(t *testing.T) {
	const shared = "accessModes: [ReadWriteMany], volumeMode: "
	for input, want := range map[string]string{
		class(ebs, "") + profile("ReadWriteOnce") + template(shared+"Block", masquerade):       "False",
		class(ebs, "") + template(shared+"Block", masquerade):                                  "Unknown",
		class(ceph, "") + profile("ReadWriteMany") + template(shared+"Filesystem", masquerade): "False",
		class(ceph, "") + profile("ReadWriteMany") + template(shared+"Block", masquerade):      "True",
		template("none", strings.Replace(masquerade, "masquerade", "passtBinding", 1)):         "True",
		template("none", strings.Replace(masquerade, "masquerade", "bridge", 1)):               "False",
	} {
		NewWithT(t).Expect(planFrom(t, input).Machines[0].LiveMigratable.Status).To(BeEquivalentTo(want), input)
	}
}
