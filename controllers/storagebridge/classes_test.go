package storagebridge_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

const propagated = infrav1.ClassesPropagatedCondition

func sharedProfile(name string) *cdiv1.StorageProfile {
	return &cdiv1.StorageProfile{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: cdiv1.StorageProfileSpec{
		ClaimPropertySets: []cdiv1.ClaimPropertySet{{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}, VolumeMode: new(corev1.PersistentVolumeBlock),
		}},
	}}
}

func TestTheTenantGetsTheClassesThatCanFollowAWorker(t *testing.T) {
	f := setup(t)
	f.Hosts(f.infra, "a", "b")
	replicated, ebs := class("replicated", remote), class("ebs", zonal)
	replicated.AllowVolumeExpansion, replicated.ReclaimPolicy = new(true), new(corev1.PersistentVolumeReclaimRetain)
	ebs.VolumeBindingMode = new(storagev1.VolumeBindingWaitForFirstConsumer)
	f.infra.Create(t, replicated, ebs, class("lvm", local), class("odd", unknown), class("san", unknown), sharedProfile("san"))
	f.create()

	f.await(propagated, infrav1.ReasonPropagated)
	f.Expect(f.tenantClasses()).To(Equal(mapping{"replicated": "replicated*", "kubevirt": "replicated", "ebs": "ebs", "san": "san"}))
	f.Expect(f.tenantClass("replicated")()).To(And(
		HaveField("Provisioner", "csi.kubevirt.io"),
		HaveField("Parameters", HaveKeyWithValue("bus", "scsi")),
		HaveField("AllowVolumeExpansion", HaveValue(BeTrue())),
		HaveField("ReclaimPolicy", Equal(replicated.ReclaimPolicy)),
	))
	f.Expect(f.tenantClass("ebs")()).To(And(
		HaveField("AllowedTopologies", class("", "", "a", "b").AllowedTopologies),
		HaveField("VolumeBindingMode", Equal(ebs.VolumeBindingMode)),
	))
	status := f.bridge.Status
	f.Expect(status.DefaultClass).To(Equal("replicated"))
	f.Expect(status.Classes).To(ContainElements(
		And(HaveField("Name", "ebs"), HaveField("Reach", infrav1.ReachZonal), HaveField("BlocksMigration", true)),
		And(HaveField("Name", "san"), HaveField("Reach", infrav1.ReachAnywhere), HaveField("BlocksMigration", false)),
	))
	f.Expect(status.Withheld).To(ConsistOf(
		And(HaveField("InfraClass", "lvm"), HaveField("Reason", "NodeLocal")),
		And(HaveField("InfraClass", "odd"), HaveField("Reason", "Unknown")),
	))
}

func TestANewInfraClassArrivesAndADeletedTenantClassComesBack(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.create()
	f.awaitClasses(mapping{"ceph": "ceph*", "kubevirt": "ceph"})

	f.infra.Create(t, class("replicated", remote))
	want := mapping{"ceph": "ceph", "replicated": "replicated*", "kubevirt": "replicated"}
	f.awaitClasses(want)

	f.Delete(f.tenant, class("ceph", ""), class("kubevirt", ""))
	f.awaitClasses(want)
}

func TestAChangedImmutableFieldRecreatesTheClassAndKeepsTheTenantsAdditions(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("ceph", remote))
	f.create()
	ceph := class("ceph", "")
	f.Edit(f.tenant, ceph, func() { ceph.Labels, ceph.MountOptions = map[string]string{"team": "x"}, []string{"noatime"} })

	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Overrides = []infrav1.ClassOverride{{InfraClass: "ceph", Bus: infrav1.BusVirtio, ReclaimPolicy: corev1.PersistentVolumeReclaimRetain}}
	})
	f.Eventually(f.tenantClass("ceph")).Should(And(
		HaveField("Parameters", HaveKeyWithValue("bus", "virtio")),
		HaveField("ReclaimPolicy", HaveValue(Equal(corev1.PersistentVolumeReclaimRetain))),
		HaveField("Labels", ceph.Labels),
		HaveField("MountOptions", ceph.MountOptions),
	))
}

func TestTheOperatorsChoicesTakeEffectAtOnce(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("a", remote), class("b", remote), class("lvm", local))
	f.create()
	f.awaitClasses(mapping{"a": "a*", "b": "b", "kubevirt": "a"})

	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Exclude, spec.Rename, spec.DefaultClass = []infrav1.ClassPattern{"a"}, map[string]infrav1.ClassName{"b": "gold"}, "lvm"
	})
	f.awaitClasses(mapping{"gold": "b*", "kubevirt": "b"})
	f.await(propagated, infrav1.ReasonPropagated, "spec.defaultClass names lvm")

	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Overrides = []infrav1.ClassOverride{{InfraClass: "lvm", Reach: infrav1.ReachAnywhere}}
	})
	f.awaitClasses(mapping{"gold": "b", "lvm": "lvm*", "kubevirt": "lvm"})
}

func TestTheTenantsDefaultGoesBeforeOursWhileItLasts(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("a", remote), class("b", remote))
	f.create()
	ours := mapping{"a": "a*", "b": "b", "kubevirt": "a"}
	f.awaitClasses(ours)

	own := asDefault(class("own", local))
	f.tenant.Create(t, own)
	f.awaitClasses(mapping{"a": "a", "b": "b", "kubevirt": "a", "own": "*"})
	f.Delete(f.tenant, own)
	f.awaitClasses(ours)

	b := class("b", "")
	f.Edit(f.tenant, b, func() { asDefault(b) })
	f.awaitClasses(mapping{"a": "a", "b": "b*", "kubevirt": "a"})
	f.Eventually(f.status).Should(HaveField("DefaultClass", "b"))
}

func TestTheOldDriversClassKeepsItsMappingAndLosesItsDefaultMark(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("replicated", remote), class("slow", remote))
	f.tenant.Create(t, asDefault(bridged("kubevirt", "slow")))
	f.create()
	f.awaitClasses(mapping{"replicated": "replicated*", "slow": "slow", "kubevirt": "slow"})
}

func TestATenantsClassIsAdoptedIfItMapsAlikeAndOtherwiseLeftAlone(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("alike", remote), class("other", remote))
	alike, other := bridged("alike", "alike"), bridged("other", "elsewhere")
	f.tenant.Create(t, alike, other)
	f.create()

	f.await(propagated, infrav1.ReasonPartlyPropagated, "other")
	f.Expect(f.bridge.Status.Withheld).To(ConsistOf(And(HaveField("Reason", "NameTaken"), HaveField("Message", ContainSubstring("elsewhere")))))
	f.Expect(f.tenantClass("other")()).To(HaveField("ResourceVersion", other.ResourceVersion))
	f.Expect(f.tenantClass("alike")()).To(And(HaveField("UID", alike.UID), HaveField("Annotations", HaveKey(infrav1.ClassAnnotation))))

	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Rename = map[string]infrav1.ClassName{"other": "renamed"} })
	f.await(propagated, infrav1.ReasonPropagated)
	f.edit(func(spec *infrav1.StorageBridgeSpec) { spec.Rename = nil })
	f.await(propagated, infrav1.ReasonPartlyPropagated, "other")
	f.Delete(f.tenant, other)
	f.await(propagated, infrav1.ReasonPropagated)
}

func TestOnlyNodeLocalClassesGiveTheTenantNone(t *testing.T) {
	f := setup(t)
	f.infra.Create(t, class("lvm", local))
	f.create()
	f.await(propagated, infrav1.ReasonAllWithheld)
	f.Expect(f.tenantClasses()).To(BeEmpty())
}

func TestAClassCarriesItsRegionOnceTheHostsLieInSeveral(t *testing.T) {
	f := setup(t)
	region := corev1.TopologySelectorLabelRequirement{Key: corev1.LabelTopologyRegion, Values: []string{controllertest.Region}}
	zone := corev1.TopologySelectorLabelRequirement{Key: corev1.LabelTopologyZone, Values: []string{"nova"}}
	allowing := func(expressions ...corev1.TopologySelectorLabelRequirement) OmegaMatcher {
		return HaveField("AllowedTopologies", Equal([]corev1.TopologySelectorTerm{{MatchLabelExpressions: expressions}}))
	}
	name := f.Class(f.infra, "east", "nova")
	f.Hosts(f.infra, "nova")
	f.create()
	f.Eventually(f.tenantClass(name)).Should(allowing(zone), "a worker that has only a failure domain has no region label")

	f.infra.Create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "far", Labels: map[string]string{
		corev1.LabelTopologyRegion: "west", corev1.LabelTopologyZone: "nova", kubevirtv1.NodeSchedulable: "true",
	}}})
	f.Eventually(f.tenantClass(name)).Should(allowing(region, zone))
	f.Eventually(f.status).Should(HaveField("Classes", HaveEach(HaveField("Regions", ConsistOf(controllertest.Region)))))
}

func TestAWithheldClassArrivesByTheRemedyThatItIsGiven(t *testing.T) {
	f := setup(t)
	profile := &cdiv1.StorageProfile{ObjectMeta: metav1.ObjectMeta{Name: "modeless"}}
	f.infra.Create(t, class("odd", unknown), class("zoneless", zonal), class("modeless", remote), profile)
	f.Edit(f.infra, profile, func() { profile.Status.StorageClass = &profile.Name })
	f.create()
	advised := func(class, remedy string) OmegaMatcher {
		return And(HaveField("InfraClass", class), HaveField("Message", ContainSubstring(remedy)))
	}
	f.Eventually(f.status).Should(HaveField("Withheld", ConsistOf(
		advised("odd", "set its reach in spec.overrides"), advised("zoneless", "the reach Zonal and its zones in spec.overrides"), advised("modeless", "set spec.claimPropertySets"))))

	f.Edit(f.infra, profile, func() { profile.Spec = sharedProfile("").Spec })
	f.edit(func(spec *infrav1.StorageBridgeSpec) {
		spec.Overrides = []infrav1.ClassOverride{{InfraClass: "odd", Reach: infrav1.ReachAnywhere}, {InfraClass: "zoneless", Reach: infrav1.ReachZonal, Zones: []string{"a"}}}
	})
	f.Eventually(f.tenantClasses).Should(And(HaveKey("odd"), HaveKey("zoneless"), HaveKey("modeless")))
}
