package topology_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/topology"
)

const (
	zoneKey    = corev1.LabelTopologyZone
	regionKey  = corev1.LabelTopologyRegion
	vendorZone = "topology.rbd.csi.ceph.com/zone"
)

var shortKeys = map[string]string{
	"zone": zoneKey, "region": regionKey, "vendor": vendorZone, "beta": corev1.LabelFailureDomainBetaZone,
}

// term parses "region=r zone=a,b rack!=x vendor !beta" into In, NotIn, Exists and DoesNotExist requirements.
func term(text string) corev1.NodeSelectorTerm {
	var t corev1.NodeSelectorTerm
	for field := range strings.FieldsSeq(text) {
		r := corev1.NodeSelectorRequirement{Key: field, Operator: corev1.NodeSelectorOpExists}
		if key, values, ok := strings.Cut(field, "!="); ok {
			r = corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: strings.Split(values, ",")}
		} else if key, values, ok := strings.Cut(field, "="); ok {
			r = corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: strings.Split(values, ",")}
		} else if key, ok := strings.CutPrefix(field, "!"); ok {
			r = corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpDoesNotExist}
		}
		if long, ok := shortKeys[r.Key]; ok {
			r.Key = long
		}
		t.MatchExpressions = append(t.MatchExpressions, r)
	}
	return t
}

func terms(texts ...string) []corev1.NodeSelectorTerm {
	var all []corev1.NodeSelectorTerm
	for _, text := range texts {
		all = append(all, term(text))
	}
	return all
}

// class returns a late-binding class of a zonal backend.
func class(name string, allowed ...string) *storagev1.StorageClass {
	c := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: name},
		Provisioner:       "ebs.csi.aws.com",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	for _, t := range terms(allowed...) {
		var topologyTerm corev1.TopologySelectorTerm
		for _, r := range t.MatchExpressions {
			topologyTerm.MatchLabelExpressions = append(topologyTerm.MatchLabelExpressions,
				corev1.TopologySelectorLabelRequirement{Key: r.Key, Values: r.Values})
		}
		c.AllowedTopologies = append(c.AllowedTopologies, topologyTerm)
	}
	return c
}

func volume(name string, affinity ...string) *corev1.PersistentVolume {
	v := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if len(affinity) > 0 {
		v.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms(affinity...)}}
	}
	return v
}

var classTable = []struct {
	allowed      []string
	region, zone string
	zones        []string
}{
	{[]string{"region=r zone=a"}, "r", "a", []string{"a"}},
	{[]string{"zone=a,b region=r"}, "r", "", []string{"a", "b"}},
	{[]string{"zone=a", "zone=b"}, "", "", []string{"a", "b"}},
	{[]string{"zone=a", "zone=a"}, "", "a", []string{"a"}},
	{[]string{"zone=a", "zone=c,b"}, "", "", []string{"a", "b", "c"}},
	{[]string{"region=r1 zone=a", "region=r2"}, "", "", nil},
	{[]string{"zone=a", "rack=x"}, "", "", nil},
	{[]string{"region=r1,r2 zone=a"}, "", "a", []string{"a"}},
	{[]string{"region=r zone=a", "region=r zone=b"}, "r", "", []string{"a", "b"}},
	{[]string{"beta=a"}, "", "a", []string{"a"}},
	{[]string{"vendor=a"}, "", "a", []string{"a"}},
	{[]string{"vendor=a,b zone=b,c"}, "", "b", []string{"b"}},
	{[]string{"zone="}, "", "", nil},
	{[]string{"zone=,a"}, "", "", nil},
	{[]string{"zone=a", "zone=not/a/value"}, "", "a", []string{"a"}},
	{[]string{"kubernetes.io/hostname=h1"}, "", "", nil},
	{nil, "", "", nil},
}

func TestAClassIsTheUnionOfItsTerms(t *testing.T) {
	for _, row := range classTable {
		t.Run(strings.Join(row.allowed, " or "), func(t *testing.T) {
			g := NewWithT(t)
			extent := topology.Hosts{}.Class(class("c", row.allowed...))
			g.Expect(extent.Region()).To(Equal(row.region))
			g.Expect(extent.Zone()).To(Equal(row.zone))
			g.Expect(extent.Zones()).To(Equal(row.zones))
		})
	}
}

func TestAClassThatContradictsItselfIsNowhere(t *testing.T) {
	g := NewWithT(t)
	extent := topology.Hosts{}.Class(class("c", "zone=a vendor=b"))
	g.Expect(extent.Empty()).To(BeTrue())
	g.Expect(extent.Zones()).To(Equal([]string{}))
}

func TestAVolumeIsWhereItsAffinityHolds(t *testing.T) {
	g := NewWithT(t)
	var unknown topology.Hosts
	g.Expect(unknown.Volume(volume("v")).Zones()).To(BeNil())
	g.Expect(unknown.Volume(volume("v", "vendor=a", "")).Zone()).To(Equal("a"))
	g.Expect(unknown.Volume(volume("v", "zone!=a zone=a,b")).Zone()).To(Equal("b"))
	g.Expect(unknown.Volume(volume("v", "zone!=a")).Zones()).To(BeNil())
	g.Expect(unknown.Volume(volume("v", "zone")).Zones()).To(BeNil())
}

func TestTheOperatorCanNameMoreKeys(t *testing.T) {
	g := NewWithT(t)
	c := class("c", "csi.hetzner.cloud/location=fsn1 example.com/zone=eu")
	extent := topology.Keys{Zone: []string{"csi.hetzner.cloud/location"}, Region: []string{"example.com/zone"}}.Hosts(nil).Class(c)
	g.Expect(extent.String()).To(Equal("zone fsn1 in region eu"))
}

func TestAHostsStandardKeyGoesBeforeVendorsKeys(t *testing.T) {
	g := NewWithT(t)
	zoneOf := func(labels map[string]string) string {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}
		return topology.Keys{}.Hosts([]*corev1.Node{node}).Place(node).Zone
	}
	g.Expect(zoneOf(map[string]string{zoneKey: "a", vendorZone: "b"})).To(Equal("a"))
	g.Expect(zoneOf(map[string]string{vendorZone: "b", "topology.other.io/zone": ""})).To(Equal("b"))
	g.Expect(zoneOf(map[string]string{vendorZone: "b", "topology.other.io/zone": "c"})).To(BeEmpty())
	g.Expect(zoneOf(map[string]string{regionKey: "r", "csi.hpe.com/zone": "fc"})).To(BeEmpty())
}

func TestAZoneIsClosedWhileNoHostTakesTheVM(t *testing.T) {
	tainted := func(effect corev1.TaintEffect) corev1.NodeSpec {
		return corev1.NodeSpec{Taints: []corev1.Taint{{Key: "repairs", Effect: effect}}}
	}
	for name, row := range map[string]struct {
		schedulable string
		spec        corev1.NodeSpec
		tolerations []corev1.Toleration
		closed      bool
	}{
		"open":       {schedulable: "true"},
		"cordoned":   {schedulable: "true", spec: corev1.NodeSpec{Unschedulable: true}, closed: true},
		"down":       {schedulable: "false", closed: true},
		"tainted":    {spec: tainted(corev1.TaintEffectNoSchedule), closed: true},
		"tolerated":  {spec: tainted(corev1.TaintEffectNoSchedule), tolerations: []corev1.Toleration{{Key: "repairs", Operator: corev1.TolerationOpExists}}},
		"only shied": {spec: tainted(corev1.TaintEffectPreferNoSchedule)},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{kubevirtv1.NodeSchedulable: row.schedulable}}, Spec: row.spec}
		closed := topology.Keys{}.Hosts([]*corev1.Node{node}).Closed(&kubevirtv1.VirtualMachineInstanceSpec{Tolerations: row.tolerations})
		NewWithT(t).Expect(closed).To(Equal(row.closed), name)
	}
}
