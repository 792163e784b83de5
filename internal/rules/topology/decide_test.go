package topology_test

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func beProblem(reason string, stalled bool, mentions ...string) types.GomegaMatcher {
	matchers := []types.GomegaMatcher{HaveField("Reason", reason), HaveField("Stalled", stalled)}
	for _, text := range mentions {
		matchers = append(matchers, HaveField("Message", ContainSubstring(text)))
	}
	return WithTransform(problem.As, And(Not(BeNil()), And(matchers...)))
}

func immediate(c *storagev1.StorageClass, provisioner string, parameters ...string) *storagev1.StorageClass {
	c.VolumeBindingMode, c.Provisioner, c.Parameters = nil, provisioner, map[string]string{}
	for _, parameter := range parameters {
		key, value, _ := strings.Cut(parameter, "=")
		c.Parameters[key] = value
	}
	return c
}

const ebs = "ebs.csi.aws.com"

var classes = with(
	class("a", "region=r zone=a"),
	class("b", "region=r zone=b"),
	class("ab", "region=r zone=a,b"),
	class("bc", "zone=b", "zone=c"),
	class("vendor", "vendor=a,b"),
	class("paired", "region=r1 zone=a", "region=r2 zone=b"),
	class("racked", "zone=a", "rack=x"),
	class("zoneless", "zone="),
	class("free"),
	class("invalid", "zone=a,not/a/value"),
	immediate(class("eager-ab", "zone=a,b"), ebs),
	immediate(class("eager-a", "zone=a"), ebs),
	immediate(class("eager-free"), ebs),
	immediate(class("eager-paired", "region=r1 zone=a", "region=r2 zone=b"), ebs),
	immediate(class("eager-regions", "region=r1,r2"), ebs),
	immediate(class("eager-local"), "topolvm.io"),
	immediate(class("eager-cinder"), "cinder.csi.openstack.org", "availability=a"),
	immediate(class("eager-unknown", "zone=a,b"), "example.com/disk"),
	immediate(class("unknown"), "example.com/disk"),
	immediate(class("regional", "zone=a,b"), "pd.csi.storage.gke.io", "replication-type=regional-pd"),
	immediate(class("stretched", "zone=a,b"), "linstor.csi.linbit.com"),
)

func second(class string) cdiv1.DataVolumeSpec {
	return cdiv1.DataVolumeSpec{PVC: &corev1.PersistentVolumeClaimSpec{StorageClassName: &class}}
}

func TestEveryRowOfTheClassTableLabelsItsMachine(t *testing.T) {
	g := NewWithT(t)
	for _, row := range classTable {
		decision, err := on("c").decide(with(class("c", row.allowed...)))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect([]string{decision.Region, decision.Zone}).To(Equal([]string{row.region, row.zone}), "%q", row.allowed)
	}
}

func TestAMachineRunsWhereEverythingAllows(t *testing.T) {
	for name, row := range map[string]struct {
		machine      *machine
		region, zone string
		affinity     []string
	}{
		"no persistent disk":            {on().volume(kubevirtv1.VolumeSource{EmptyDisk: &kubevirtv1.EmptyDiskSource{}}), "", "", nil},
		"an unconstrained class":        {on("free"), "", "", nil},
		"one zone":                      {on("a", "free"), "r", "a", []string{"region=r zone=a"}},
		"several zones stay required":   {on("ab"), "r", "", []string{"region=r zone=a,b"}},
		"terms of one shape are joined": {on("bc"), "", "", []string{"zone=b,c"}},
		"two disks intersect":           {on("ab").disk("data", second("bc")), "r", "b", []string{"region=r zone=b"}},
		"regions keep their zones":      {on("paired"), "", "", []string{"region=r1 zone=a", "region=r2 zone=b"}},
		"a zone settles the region":     {on("paired").in("b"), "r2", "b", []string{"region=r2 zone=b"}},
		"a region settles the zone":     {on("paired").selecting(regionKey, "r1"), "r1", "a", []string{"region=r1 zone=a"}},
		"a rack is left to the binder":  {on("racked"), "", "", nil},
		"an empty zone is left too":     {on("zoneless"), "", "", nil},

		"a failure domain alone":              {on().in("a"), "", "a", []string{"zone=a"}},
		"a failure domain takes a vendor key": {on("vendor").in("a"), "", "a", []string{"vendor=a"}},
		"two classes keep both their keys":    {on("vendor", "bc"), "", "b", []string{"zone=b vendor=b"}},
		"a label is made true":                {on("free").labelled(zoneKey, "c"), "", "c", []string{"zone=c"}},
		"a firewall's zone label is no wish":  {on("a").labelled("firewall.example.com/zone", "dmz"), "r", "a", []string{"region=r zone=a"}},

		"a selector alone needs no affinity": {on("free").selecting(zoneKey, "a"), "", "a", nil},
		"NotIn narrows":                      {on("vendor").requiring("zone!=a"), "", "b", []string{"vendor=b"}},
		"NotIn under another key is helped":  {on().requiring("vendor=a,b zone!=a"), "", "b", []string{"vendor=b"}},
		"NotIn alone names nothing":          {on().requiring("zone!=a"), "", "", nil},
		"Exists narrows nothing":             {on("bc").requiring("zone"), "", "", []string{"zone=b,c"}},
		"another key may be absent":          {on("vendor").requiring("!zone"), "", "", []string{"vendor=a,b"}},
		"one open term keeps zones open":     {on("bc").requiring("zone=b", "rack=x"), "", "", []string{"zone=b,c"}},
		"an empty term opens nothing":        {on("bc").requiring("", "zone=b"), "", "b", []string{"zone=b"}},

		"opting out keeps the labels":         {on("a").withoutDiskAffinity(), "r", "a", nil},
		"opting out keeps the failure domain": {on("vendor", "ab").in("b").withoutDiskAffinity(), "r", "b", []string{"zone=b"}},

		"immediate and not narrowed":        {on("eager-ab", "ab"), "r", "", []string{"region=r zone=a,b"}},
		"immediate in one zone":             {on("eager-a").disk("data", second("eager-a")).in("a"), "", "a", []string{"zone=a"}},
		"immediate in a zone by parameter":  {on("eager-cinder").in("a"), "", "a", []string{"zone=a"}},
		"immediate twice with no zones":     {on("eager-free").disk("data", second("eager-free")), "", "", nil},
		"immediate with a region":           {on("eager-free").selecting(regionKey, "r"), "r", "", nil},
		"immediate with no sign of zones":   {on("unknown").in("a"), "", "a", []string{"zone=a"}},
		"immediate regional disks":          {on("regional").in("a"), "", "a", []string{"zone=a"}},
		"immediate on stretched replicated": {on("stretched").disk("data", second("stretched")).in("b"), "", "b", []string{"zone=b"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			decision, err := row.machine.decide(classes)
			g.Expect(err).NotTo(HaveOccurred())
			g.Expect(decision.Region).To(Equal(row.region))
			g.Expect(decision.Zone).To(Equal(row.zone))
			g.Expect(decision.Affinity).To(Equal(terms(row.affinity...)))
		})
	}
}

func TestAMachineThatCannotStartIsRefused(t *testing.T) {
	const conflict, binding, invalid = topology.ReasonConflict, topology.ReasonImmediateBinding, topology.ReasonInvalidTemplate
	forced := on("ab").in("a")
	forced.vm.Spec.DataVolumeTemplates[0].Annotations = map[string]string{"cdi.kubevirt.io/storage.bind.immediate.requested": ""}
	twoLabels := on().labelled(zoneKey, "a")
	twoLabels.vm.Labels = map[string]string{zoneKey: "b"}

	for name, row := range map[string]struct {
		machine  *machine
		reason   string
		mentions []string
	}{
		"disks in two zones":        {on("a", "b"), conflict, []string{"disk a-disk: class a is in zone a", "disk b-disk: class b is in zone b"}},
		"a foreign failure domain":  {on("ab").in("c"), conflict, []string{"class ab spans zones a, b", "failure domain is c"}},
		"a zone of another region":  {on("paired").in("a").selecting(regionKey, "r2"), conflict, []string{"nodeSelector allows any zone in region r2"}},
		"a label of another zone":   {on("a").labelled(zoneKey, "b"), conflict, []string{"label " + zoneKey + " is b"}},
		"two labels that differ":    {twoLabels, conflict, []string{"is a", "is b"}},
		"NotIn every zone":          {on("ab").requiring("zone!=a,b"), conflict, []string{"node affinity"}},
		"a needed key that is gone": {on("a").requiring("!zone vendor=a"), conflict, []string{"node affinity"}},
		"a clash despite opt-out":   {on("a").in("b").withoutDiskAffinity(), conflict, []string{"class a"}},
		"a class's invalid value":   {on("invalid"), conflict, []string{`"not/a/value" is not a valid label value`}},

		"an invalid failure domain": {on().in("zone a"), invalid, []string{`failure domain is "zone a"`}},
		"an invalid selector":       {on().selecting(zoneKey, "a b"), invalid, []string{"nodeSelector", "a b"}},
		"a nameless disk":           {on().disk("", second("a")), invalid, []string{"no name"}},

		"immediate and a failure domain": {on("eager-ab").in("a"), binding, []string{"eager-ab-disk", "zones a, b", "failure domain is a", "WaitForFirstConsumer"}},
		"immediate and a selector":       {on("eager-ab").selecting(zoneKey, "a"), binding, nil},
		"immediate and another disk":     {on("eager-ab", "b"), binding, []string{"class b is in zone b"}},
		"immediate twice":                {on("eager-ab").disk("data", second("eager-ab")), binding, []string{"data", "eager-ab-disk"}},
		"immediate and a paired region":  {on("eager-paired").selecting(regionKey, "r1"), binding, nil},
		"immediate among regions":        {on("eager-regions").selecting(regionKey, "r1"), binding, nil},
		"immediate in any zone":          {on("eager-free").in("a"), binding, []string{"any zone"}},
		"immediate and NotIn":            {on("eager-free").requiring("zone!=a"), binding, nil},
		"immediate on one host":          {on("eager-local").in("a"), binding, nil},
		"immediate by parameter":         {on("eager-cinder").in("b"), binding, nil},
		"immediate and unknown":          {on("eager-unknown").in("a"), binding, nil},
		"immediate by annotation":        {forced, binding, nil},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := row.machine.decide(classes)
			NewWithT(t).Expect(err).To(beProblem(row.reason, true, row.mentions...))
		})
	}
}

func TestASpecThatIsNoVMIsRefused(t *testing.T) {
	_, err := topology.Decide(t.Context(), classes, topology.Request{Machine: &infrav1.KubevirtMachineSpec{}})
	NewWithT(t).Expect(err).To(beProblem(topology.ReasonInvalidTemplate, true, "template is missing"))
}

func TestTermsThatMultiplyWithoutEndAreRefused(t *testing.T) {
	var inventory infra
	m := on()
	for i := range 40 {
		name := fmt.Sprint("c", i)
		inventory.classes = append(inventory.classes, class(name, "topology."+name+".io/zone=a", "topology."+name+".org/zone=a"))
		m.disk(name, second(name))
	}
	_, err := m.decide(inventory)
	NewWithT(t).Expect(err).To(beProblem(topology.ReasonInvalidTemplate, true, "use fewer"))
}

func TestApplyRecordsLabelsAndDropsWhatIsUncertain(t *testing.T) {
	g := NewWithT(t)
	m := on("ab").labelled(zoneKey, "").labelled("team", "x")
	decision, err := m.decide(classes)
	g.Expect(err).NotTo(HaveOccurred())
	decision.Apply(&m.vm)

	g.Expect(m.vm.Labels).To(Equal(map[string]string{regionKey: "r"}))
	g.Expect(m.vm.Spec.Template.ObjectMeta.Labels).To(Equal(map[string]string{regionKey: "r", "team": "x"}))
	g.Expect(record.ReadPlacement(&m.vm)).To(Equal(&record.Placement{
		Version: 1, Region: "r", Zones: []string{"a", "b"}, Reason: "disk ab-disk: class ab spans zones a, b in region r",
	}))
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{Affinity: m.vm.Spec.Template.Spec.Affinity}})
	for zone, admitted := range map[string]bool{"b": true, "c": false, "": false} {
		host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{regionKey: "r", zoneKey: zone}}}
		g.Expect(required.Match(host)).To(Equal(admitted), "zone %q", zone)
	}
}

func TestApplyKeepsTheUsersTermsInTheirPositions(t *testing.T) {
	g := NewWithT(t)
	m := on("paired").requiring("rack=x", "", "gpu")
	decision, err := m.decide(classes)
	g.Expect(err).NotTo(HaveOccurred())
	decision.Apply(&m.vm)

	g.Expect(m.vm.Spec.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms).To(Equal(terms(
		"rack=x region=r1 zone=a", "", "gpu region=r1 zone=a", "rack=x region=r2 zone=b", "gpu region=r2 zone=b")))
}
