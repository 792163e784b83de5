package classes_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
)

type (
	spec = infrav1.StorageBridgeSpec
	list = []storagev1.StorageClass
)

// summary maps tenant names to infra names, with a star for the default.
func summary(s classes.Selection) map[string]string {
	m := map[string]string{}
	for _, c := range s.Classes {
		m[c.Name] = c.InfraClass
		if c.Default {
			m[c.Name] += "*"
		}
	}
	return m
}

func withheld(s classes.Selection) map[string]string {
	m := map[string]string{}
	for _, c := range s.Withheld {
		m[c.InfraClass] = c.Reason
	}
	return m
}

func bridged(name, infraClass string, options ...option) storagev1.StorageClass {
	return class(name, infrav1.CSIDriverName, append(options, with("infraStorageClassName", infraClass))...)
}

func TestOnlyClassesThatCanFollowAWorkerArePropagated(t *testing.T) {
	g := NewWithT(t)
	infra := classes.Infra{Classes: list{
		class("ceph", remote), class("ebs-a", zonal, in(zoneKey, "a")), class("ebs", zonal), class("lvm", local), class("odd", unknown),
	}}
	s := classes.Select(spec{}, infra, nil)
	g.Expect(summary(s)).To(Equal(map[string]string{"ceph": "ceph*", "ebs-a": "ebs-a", "kubevirt": "ceph"}))
	g.Expect(withheld(s)).To(Equal(map[string]string{"ebs": "NoZones", "lvm": "NodeLocal", "odd": "Unknown"}))

	infra.HostsUnread = true
	g.Expect(summary(classes.Select(spec{}, infra, nil))).To(HaveKey("ebs"))
}

func TestTheOperatorIncludesExcludesAndRenames(t *testing.T) {
	g := NewWithT(t)
	infra := classes.Infra{Classes: list{
		class("ceph-a", remote), class("ceph-b", remote), class("ceph-c", remote), class("ceph-old", remote),
		class("ceph-lvm", local), class("fast", remote), class("nfs", remote),
	}}
	s := classes.Select(spec{
		Include: []infrav1.ClassPattern{"ceph-*", "fast"},
		Exclude: []infrav1.ClassPattern{"*-old"},
		Rename:  map[string]infrav1.ClassName{"ceph-b": "fast", "ceph-c": "fast"},
	}, infra, nil)
	g.Expect(summary(s)).To(Equal(map[string]string{"ceph-a": "ceph-a*", "fast": "ceph-b", "kubevirt": "ceph-a"}))
	g.Expect(withheld(s)).To(Equal(map[string]string{
		"ceph-c": "NameTaken", "fast": "NameTaken", "ceph-old": "Excluded", "nfs": "Excluded", "ceph-lvm": "NodeLocal",
	}))
}

func TestTheDefaultIsTheFirstChoiceThatIsPropagated(t *testing.T) {
	all := list{
		class("lvm", local, marked(defaultMark)), class("z", remote), class("a", remote), class("marked", remote, marked(defaultMark)),
		class("virt", remote, marked("storageclass.kubevirt.io/is-default-virt-class")), class("replicated", remote),
	}
	for _, c := range []struct {
		spec  spec
		infra list
		want  string
	}{
		{spec{DefaultClass: "z"}, all, "z"},
		{spec{DefaultClass: "z", Rename: map[string]infrav1.ClassName{"z": "gold"}}, all, "gold"},
		{spec{DefaultClass: "gold", Rename: map[string]infrav1.ClassName{"z": "gold"}}, all, "gold"},
		{spec{DefaultClass: "lvm"}, all, "replicated"},
		{spec{}, all[:5], "virt"},
		{spec{}, all[:4], "marked"},
		{spec{}, all[:3], "a"},
		{spec{}, all[:1], ""},
	} {
		NewWithT(t).Expect(classes.Select(c.spec, classes.Infra{Classes: c.infra}, nil).Default).To(Equal(c.want))
	}
}

func TestTheTenantsOwnClassesAreRespected(t *testing.T) {
	infra := classes.Infra{Classes: list{class("replicated", remote), class("slow", remote)}}
	plain := map[string]string{"replicated": "replicated*", "slow": "slow", "kubevirt": "replicated"}
	displaced := map[string]string{"slow": "slow*", "kubevirt": "slow"}
	undefaulted := map[string]string{"replicated": "replicated", "slow": "slow", "kubevirt": "replicated"}
	for name, c := range map[string]struct {
		own  storagev1.StorageClass
		want map[string]string
	}{
		"one that maps alike":      {bridged("replicated", "replicated", marked(defaultMark)), plain},
		"another provisioner":      {class("replicated", remote), displaced},
		"another infra class":      {bridged("replicated", "slow"), displaced},
		"another bus":              {bridged("replicated", "replicated", with("bus", "virtio")), displaced},
		"another filesystem":       {bridged("replicated", "replicated", with("csi.storage.k8s.io/fstype", "xfs")), displaced},
		"another reclaim policy":   {bridged("replicated", "replicated", retained), displaced},
		"its own default":          {class("mine", local, marked(defaultMark)), undefaulted},
		"one of ours as default":   {bridged("slow", "slow", marked(defaultMark)), undefaulted},
		"the old driver's default": {bridged("kubevirt", "slow", marked(defaultMark)), map[string]string{"replicated": "replicated*", "slow": "slow"}},
	} {
		t.Run(name, func(t *testing.T) {
			NewWithT(t).Expect(summary(classes.Select(spec{}, infra, list{c.own}))).To(Equal(c.want))
		})
	}
}

func TestACopyOfOurClassIsTheTenantsOwn(t *testing.T) {
	g := NewWithT(t)
	s := classes.Select(spec{}, classes.Infra{Classes: list{class("ceph", remote)}}, nil)
	object := s.Object(*s.Class("ceph"), nil)
	g.Expect(classes.Record(object)).NotTo(BeNil())
	object.Name = "ceph-xfs"
	g.Expect(classes.Record(object)).To(BeNil())
}

func TestAPropagatedKubevirtClassNeedsNoAlias(t *testing.T) {
	s := classes.Select(spec{}, classes.Infra{Classes: list{class("kubevirt", remote), class("replicated", remote)}}, nil)
	NewWithT(t).Expect(summary(s)).To(Equal(map[string]string{"kubevirt": "kubevirt", "replicated": "replicated*"}))
}

func TestAZonalClassBindsLateUnlessTheInfraClassPicksTheZone(t *testing.T) {
	s := classes.Select(spec{}, classes.Infra{Classes: list{
		class("anywhere", remote, late), class("one", zonal, in(zoneKey, "a")), class("late", zonal, in(zoneKey, "a", "b"), late),
		class("picks", zonal, in(zoneKey, "a", "b")), class("spans", remote, in(zoneKey, "a", "b")),
	}}, nil)
	for name, bindsLate := range map[string]bool{"anywhere": false, "one": true, "late": true, "picks": false, "spans": true} {
		late := s.Class(name).VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
		NewWithT(t).Expect(late).To(Equal(bindsLate), name)
	}
}

func TestTheTenantClassCachesTheInfraClassUnlessOverridden(t *testing.T) {
	g := NewWithT(t)
	cached := class("cached", zonal, retained, in("topology.ebs.csi.aws.com/zone", "b", "a"))
	cached.AllowVolumeExpansion = new(true)
	s := classes.Select(spec{Overrides: []infrav1.ClassOverride{
		{InfraClass: "overridden", ReclaimPolicy: corev1.PersistentVolumeReclaimRetain, Bus: infrav1.BusVirtio},
	}}, classes.Infra{Classes: list{cached, class("overridden", remote)}}, nil)

	object := s.Object(*s.Class("cached"), nil)
	g.Expect(object.Provisioner).To(Equal("csi.kubevirt.io"))
	g.Expect(object.Parameters).To(Equal(map[string]string{"infraStorageClassName": "cached", "bus": "scsi"}))
	g.Expect(object.AllowedTopologies).To(Equal(class("", "", in(zoneKey, "a", "b")).AllowedTopologies))
	g.Expect(*object.ReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	g.Expect(*object.AllowVolumeExpansion).To(BeTrue())

	object = s.Object(*s.Class("overridden"), nil)
	g.Expect(object.Parameters).To(HaveKeyWithValue("bus", "virtio"))
	g.Expect(*object.ReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
	g.Expect(*object.AllowVolumeExpansion).To(BeFalse())
}

func TestWithNoInfraClassesTheDefaultIsAssumed(t *testing.T) {
	g := NewWithT(t)
	g.Expect(summary(classes.Select(spec{}, classes.Infra{}, nil))).To(Equal(map[string]string{"replicated": "replicated*", "kubevirt": "replicated"}))
	renamed := spec{DefaultClass: "gold", Rename: map[string]infrav1.ClassName{"ceph": "gold"}}
	g.Expect(summary(classes.Fallback(renamed, nil))).To(Equal(map[string]string{"gold": "ceph*", "kubevirt": "ceph"}))
	g.Expect(classes.Fallback(spec{}, list{bridged("kubevirt", "slow", marked(defaultMark))}).Default).To(Equal("kubevirt"))
}

func TestAClassThatTheSpecLeavesOutIsNotAssumed(t *testing.T) {
	g, onlyFast := NewWithT(t), spec{Include: []infrav1.ClassPattern{"fast"}}
	g.Expect(classes.Fallback(onlyFast, nil).Classes).To(BeEmpty())
	onlyFast.DefaultClass = "fast"
	g.Expect(summary(classes.Fallback(onlyFast, nil))).To(Equal(map[string]string{"fast": "fast*", "kubevirt": "fast"}))
}

func TestRepeatingASelectionChangesNothing(t *testing.T) {
	infra := classes.Infra{Classes: list{class("a", remote), class("b", remote, marked(defaultMark)), class("lvm", local)}}
	for _, tenant := range []list{nil, {class("mine", local, marked(defaultMark))}, {bridged("kubevirt", "a")}} {
		s := classes.Select(spec{}, infra, tenant)
		earlier := infrav1.StorageBridgeStatus{Classes: s.Classes, Withheld: s.Withheld}
		NewWithT(t).Expect(classes.Repeat(spec{}, earlier, tenant)).To(Equal(s))
	}
}
