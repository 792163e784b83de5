package classes_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

const (
	remote  = "rbd.csi.ceph.com"
	zonal   = "ebs.csi.aws.com"
	local   = "topolvm.io"
	unknown = "example.com/disk"

	zoneKey, regionKey = corev1.LabelTopologyZone, corev1.LabelTopologyRegion
	defaultMark        = "storageclass.kubernetes.io/is-default-class"
)

type option func(*storagev1.StorageClass)

func class(name, provisioner string, options ...option) storagev1.StorageClass {
	c := storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner}
	for _, apply := range options {
		apply(&c)
	}
	return c
}

func in(key string, values ...string) option {
	return func(c *storagev1.StorageClass) {
		c.AllowedTopologies = append(c.AllowedTopologies, corev1.TopologySelectorTerm{
			MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: key, Values: values}},
		})
	}
}

func with(key, value string) option {
	return func(c *storagev1.StorageClass) {
		if c.Parameters == nil {
			c.Parameters = map[string]string{}
		}
		c.Parameters[key] = value
	}
}

func marked(mark string) option {
	return func(c *storagev1.StorageClass) { metav1.SetMetaDataAnnotation(&c.ObjectMeta, mark, "true") }
}

func late(c *storagev1.StorageClass) {
	c.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
}

func retained(c *storagev1.StorageClass) { c.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain) }

func profile(name string, modes ...corev1.PersistentVolumeAccessMode) cdiv1.StorageProfile {
	p := cdiv1.StorageProfile{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Status.StorageClass = &name
	for _, mode := range modes {
		p.Status.ClaimPropertySets = append(p.Status.ClaimPropertySets, cdiv1.ClaimPropertySet{AccessModes: []corev1.PersistentVolumeAccessMode{mode}})
	}
	return p
}

func hostsIn(places ...topology.Place) topology.Hosts {
	var nodes []*corev1.Node
	for _, place := range places {
		nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: topology.LabelsOf(place)}})
	}
	return topology.Keys{}.Hosts(nodes)
}

func TestReachFollowsBackendTopologyAndProfile(t *testing.T) {
	infra := classes.Infra{
		Profiles: []cdiv1.StorageProfile{profile("rwx", corev1.ReadWriteOnce, corev1.ReadWriteMany), profile("rwo", corev1.ReadWriteOnce)},
		Hosts:    hostsIn(topology.Place{Region: "r", Zone: "a"}, topology.Place{Region: "r", Zone: "b"}, topology.Place{Region: "r", Zone: "c"}),
	}
	overrides := []infrav1.ClassOverride{
		{InfraClass: "trusted", Reach: infrav1.ReachAnywhere},
		{InfraClass: "distrusted", Reach: infrav1.ReachNodeLocal},
		{InfraClass: "placed", Reach: infrav1.ReachZonal, Zones: []string{"y", "x"}},
	}
	anywhere, nodeLocal := classes.Reach{Kind: infrav1.ReachAnywhere}, classes.Reach{Kind: infrav1.ReachNodeLocal}
	spanning := func(zones ...string) classes.Reach {
		return classes.Reach{Kind: infrav1.ReachZonal, Places: topology.Stored(nil, zones)}
	}
	confined := func(zones ...string) classes.Reach {
		return classes.Reach{Kind: infrav1.ReachZonal, Places: topology.Stored(nil, zones), Confined: true}
	}
	const pools = `[{"domainSegments": [{"domainLabel": "zone", "value": "a"}]}, {"domainSegments": [{"domainLabel": "zone", "value": "b"}]}]`
	for name, c := range map[string]struct {
		class storagev1.StorageClass
		want  classes.Reach
	}{
		"remote":                       {class("c", remote), anywhere},
		"remote in listed zones":       {class("c", remote, in(zoneKey, "b", "a")), spanning("a", "b")},
		"remote in every region":       {class("c", remote, in(regionKey, "r", "other")), anywhere},
		"remote but pinned to hosts":   {class("c", remote, in(corev1.LabelHostname, "h1", "h2")), nodeLocal},
		"zonal in listed zones":        {class("c", zonal, in(zoneKey, "a")), confined("a")},
		"zonal in the hosts' zones":    {class("c", zonal), confined("a", "b", "c")},
		"zonal in its pools' zones":    {class("c", remote, with("topologyConstrainedPools", pools), in(zoneKey, "b", "c")), confined("b")},
		"local despite a zone":         {class("c", local, in(zoneKey, "a")), nodeLocal},
		"local despite ReadWriteMany":  {class("rwx", "linstor.csi.linbit.com", with("allowRemoteVolumeAccess", "false")), nodeLocal},
		"broken despite ReadWriteMany": {class("rwx", "linstor.csi.linbit.com", with("allowRemoteVolumeAccess", "no")), classes.Reach{Kind: infrav1.ReachUnknown}},
		"unknown":                      {class("rwo", unknown, in(zoneKey, "a")), classes.Reach{Kind: infrav1.ReachUnknown}},
		"unknown with ReadWriteMany":   {class("rwx", unknown), anywhere},
		"the same in listed zones":     {class("rwx", unknown, in(zoneKey, "a", "b")), confined("a", "b")},
		"overridden upwards":           {class("trusted", local), anywhere},
		"overridden downwards":         {class("distrusted", remote), nodeLocal},
		"overridden with zones":        {class("placed", unknown, in(zoneKey, "a")), confined("x", "y")},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			reach := infra.Reach(&c.class, overrides)
			g.Expect(reach.Reason).NotTo(BeEmpty())
			reach.Reason = ""
			g.Expect(reach).To(Equal(c.want))
		})
	}
}

func TestAClassBlocksMigrationUnlessCDIPrefersReadWriteMany(t *testing.T) {
	g := NewWithT(t)
	infra := classes.Infra{Profiles: []cdiv1.StorageProfile{
		profile("first", corev1.ReadWriteMany, corev1.ReadWriteOnce), profile("second", corev1.ReadWriteOnce, corev1.ReadWriteMany), profile("empty"),
	}}
	blocks := func(name, provisioner string) bool { return infra.BlocksMigration(new(class(name, provisioner))) }
	g.Expect(blocks("first", zonal)).To(BeFalse())
	g.Expect(blocks("second", remote)).To(BeTrue())
	g.Expect(blocks("empty", remote)).To(BeTrue())
	g.Expect(blocks("no-profile", remote)).To(BeFalse())
	g.Expect(blocks("no-profile", zonal)).To(BeTrue())
}
