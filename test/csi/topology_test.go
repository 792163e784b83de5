package csi_test

import (
	"slices"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func (f *tenant) infraZones(volume *csi.Volume) []string {
	pv := &corev1.PersistentVolume{}
	f.Expect(cluster.Client.Get(f.ctx, client.ObjectKey{Name: f.infraClaim(volume).Spec.VolumeName}, pv)).To(Succeed())
	return topology.Hosts{}.Volume(pv).Zones()
}

func TestAWorkerWithoutAZoneGetsAnywhereVolumesAndNoZonalOnes(t *testing.T) {
	f := parallel(t)
	for _, class := range []string{storage.ZoneA, storage.MultiZone, storage.MultiZoneImmediate} {
		f.Expect(f.tryCreate(claim(class, forWorkersIn("")))).To(failWith(codes.ResourceExhausted, "the worker has no zone"))
	}
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.Expect(zonesOf(f.create(storage.Replicated, forWorkersIn("")))).To(BeEmpty())
	f.Expect(zonesOf(f.create(storage.Replicated, forWorkersIn(hosts.ZoneA)))).To(BeEmpty())
}

func TestALateBindingVolumeEndsUpInTheSelectedNodesZone(t *testing.T) {
	f := parallel(t)
	f.boot("in-a", inZone(hosts.ZoneA))
	f.boot("in-b", inZone(hosts.ZoneB))
	volume := f.create(storage.MultiZone, forWorkersIn(hosts.ZoneB, hosts.ZoneA))
	f.Expect(zonesOf(volume)).To(ConsistOf(hosts.ZoneB))
	f.Expect(f.infraClaim(volume).Status.Phase).To(Equal(corev1.ClaimPending))

	f.Expect(f.publish(volume, "in-a")).To(failWith(codes.FailedPrecondition, "belongs in zone-b"))
	f.Expect(f.publish(volume, "in-b")).To(Succeed())
	f.Expect(f.infraZones(volume)).To(ConsistOf(hosts.ZoneB))

	f.Expect(f.unpublish(volume, "in-b")).To(Succeed())
	f.Expect(f.publish(volume, "in-a")).To(failWith(codes.FailedPrecondition, "cannot reach"))
	f.Expect(f.mentions("in-a", volume)).To(BeEmpty())

	clone := cloneOf(volume.VolumeId)
	f.Expect(zonesOf(f.create(storage.MultiZone, clone, forWorkersIn(hosts.ZoneA, hosts.ZoneB)))).To(ConsistOf(hosts.ZoneB))
	f.Expect(f.tryCreate(claim(storage.MultiZone, clone, forWorkersIn(hosts.ZoneA)))).To(failWith(codes.ResourceExhausted, "the source"))
}

func TestAVolumeThatPicksItsOwnZoneReportsTheZoneOfItsInfraPV(t *testing.T) {
	f := parallel(t)
	for _, workers := range []change{forWorkersIn(hosts.ZoneA, hosts.ZoneB), forWorkersIn(hosts.ZoneB, hosts.ZoneA)} {
		for range 3 {
			volume := f.create(storage.MultiZoneImmediate, workers)
			f.Expect(zonesOf(volume)).To(And(HaveLen(1), Equal(f.infraZones(volume))))
		}
	}
}

func TestAVolumeIsNotKeptWhereNoWorkerIs(t *testing.T) {
	f := parallel(t)
	f.Expect(f.tryCreate(claim(storage.ZoneA, forWorkersIn(hosts.ZoneC)))).To(failWith(codes.ResourceExhausted, "confined to zone-a"))

	// The override is wrong, which only the bound volume shows.
	f.add(storage.CephClass(f.namespace, storagev1.VolumeBindingImmediate, hosts.ZoneA))
	f.configure(controller.Config{Overrides: []infrav1.ClassOverride{{InfraClass: infrav1.ClassName(f.namespace), Reach: infrav1.ReachAnywhere}}})
	f.Expect(f.tryCreate(claim(f.namespace, forWorkersIn(hosts.ZoneC)))).To(failWith(codes.ResourceExhausted, "the infra volume is confined to zone-a"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
}

func TestATenantsOwnNodeLocalClassWorksWithOrWithoutZones(t *testing.T) {
	f := parallel(t)
	f.boot("in-a", inZone(hosts.ZoneA))
	f.boot("in-b", inZone(hosts.ZoneB))
	f.Expect(zonesOf(f.create(storage.NodeLocal, forWorkersIn(hosts.ZoneA)))).To(BeEmpty(), "an affinity could not be narrowed later")

	volume := f.create(storage.NodeLocal, forWorkersIn(""))
	f.Expect(f.publish(volume, "in-a")).To(Succeed())
	f.Expect(f.unpublish(volume, "in-a")).To(Succeed())
	f.Expect(f.publish(volume, "in-b")).To(failWith(codes.FailedPrecondition, "cannot reach"))
}

func TestAVolumeThatLandsOnAHostOfItsOwnChoiceIsRefused(t *testing.T) {
	f := parallel(t)
	f.add(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: f.namespace}, Provisioner: storage.TopoLVM})
	f.Eventually(func() error { return f.tryCreate(claim(f.namespace, forWorkersIn(hosts.ZoneA))) }).Should(failWith(codes.InvalidArgument, "WaitForFirstConsumer"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.create(storage.NodeLocal, forWorkersIn(hosts.ZoneA))
}

func TestAVolumeWhoseReachCannotBeSeenIsRefusedUntilTheOperatorTellsIt(t *testing.T) {
	f := parallel(t, withoutClusterReads)
	f.configure(controller.Config{Classes: []infrav1.PropagatedClass{
		{InfraClass: storage.Replicated, Reach: infrav1.ReachUnknown, Fallback: true},
		{InfraClass: storage.SingleWriter, Reach: infrav1.ReachUnknown, Fallback: true},
	}})
	for _, class := range []string{storage.NodeLocal, storage.MultiZoneImmediate, storage.SingleWriter} {
		f.Expect(f.tryCreate(claim(class, forWorkersIn("")))).To(failWith(codes.FailedPrecondition, "spec.overrides"))
	}
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.Expect(zonesOf(f.create(storage.Replicated, forWorkersIn("")))).To(BeEmpty(), "the assumed class serves, as many hosts can share its volumes")

	f.configure(controller.Config{Overrides: []infrav1.ClassOverride{{InfraClass: storage.SingleWriter, Reach: infrav1.ReachAnywhere}}})
	f.Expect(zonesOf(f.create(storage.SingleWriter, forWorkersIn("")))).To(BeEmpty())
}

func TestWithoutClusterWideReadsTheControllerGoesByItsConfigurationAndGuessesNoZone(t *testing.T) {
	f := parallel(t, withoutClusterReads)
	both := []string{hosts.ZoneA, hosts.ZoneB}
	f.configure(controller.Config{DefaultClass: storage.SingleWriter, Classes: []infrav1.PropagatedClass{
		{InfraClass: storage.SingleWriter, Reach: infrav1.ReachAnywhere},
		{InfraClass: storage.MultiZone, Reach: infrav1.ReachZonal, Zones: both},
		{InfraClass: storage.MultiZoneImmediate, Reach: infrav1.ReachZonal, Zones: both},
	}})
	f.Expect(f.tryCreate(claim(storage.MultiZoneImmediate, forWorkersIn(both...)))).To(failWith(codes.FailedPrecondition, "get persistentvolumes"))
	f.Expect(f.dataVolumes()).To(BeEmpty())
	f.Expect(f.infraClaim(f.create("", forWorkersIn(""))).Spec.StorageClassName).To(HaveValue(Equal(storage.SingleWriter)))

	f.boot("worker", inZone(hosts.ZoneB))
	volume := f.create(storage.MultiZone, forWorkersIn(hosts.ZoneB))
	f.Expect(zonesOf(volume)).To(ConsistOf(hosts.ZoneB))
	f.Expect(f.publish(volume, "worker")).To(Succeed())
	f.Expect(f.expand(volume, 2*gibibyte)).To(BeEquivalentTo(2 * gibibyte))
}

func TestAnUnboundVolumeThatTheHostCannotReachNeverEntersTheVM(t *testing.T) {
	f := parallel(t)
	for _, class := range storage.Untidy() {
		if class.Name == storage.ByAdapter {
			class.Name = f.namespace
			f.add(class)
		}
	}
	f.configure(controller.Config{Overrides: []infrav1.ClassOverride{{InfraClass: infrav1.ClassName(f.namespace), Reach: infrav1.ReachAnywhere}}})
	f.boot("without", inZone(hosts.ZoneA))
	f.boot("with", inZone(hosts.ZoneB))
	volume := f.create(f.namespace)

	f.Expect(f.publish(volume, "without")).To(failWith(codes.FailedPrecondition, "cannot make volume"))
	f.Expect(f.mentions("without", volume)).To(BeEmpty())
	f.Expect(f.publish(f.create(storage.Replicated), "without")).To(Succeed())
	f.Expect(f.publish(volume, "with")).To(Succeed())
	f.Expect(f.unpublish(volume, "with")).To(Succeed())
	f.Expect(f.publish(volume, "without")).To(failWith(codes.FailedPrecondition, "cannot reach"))
}

func TestWhereTwoRegionsShareAZonesNameAVolumeCarriesItsRegion(t *testing.T) {
	f := serial(t)
	here, there := topology.Place{Region: hosts.Region, Zone: hosts.ZoneA}, topology.Place{Region: "region-2", Zone: hosts.ZoneA}
	far := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "far", Labels: topology.LabelsOf(there)}}
	far.Labels[kubevirtv1.NodeSchedulable] = "false"
	f.Expect(cluster.Client.Create(f.ctx, far)).To(Succeed())
	defer func() { f.Expect(cluster.Client.Delete(f.ctx, far)).To(Succeed()) }()
	f.add(storage.CephClass(f.namespace, storagev1.VolumeBindingImmediate, hosts.ZoneA))
	forWorkerIn := func(place topology.Place) change {
		return func(r *csi.CreateVolumeRequest) {
			r.AccessibilityRequirements = &csi.TopologyRequirement{Preferred: []*csi.Topology{{Segments: topology.LabelsOf(place)}}}
		}
	}

	for _, class := range []string{storage.ZoneA, f.namespace} {
		f.Eventually(func() []*csi.Topology { return f.create(class, forWorkerIn(here)).GetAccessibleTopology() }).
			Should(ConsistOf(HaveField("Segments", topology.LabelsOf(here))))
		f.Expect(f.tryCreate(claim(class, forWorkerIn(there)))).To(failWith(codes.ResourceExhausted, "the workers are in zone-a in region-2"))
	}
}

func TestAVolumeWhoseZoneOrReachCannotBeSeenIsMadeOnceTheCredentialMayLook(t *testing.T) {
	f, both := parallel(t, withoutClusterReads), []string{hosts.ZoneA, hosts.ZoneB}
	f.configure(controller.Config{Classes: []infrav1.PropagatedClass{{InfraClass: storage.MultiZoneImmediate, Reach: infrav1.ReachZonal, Zones: both}}})
	zonal, vague := claim(storage.MultiZoneImmediate, forWorkersIn(both...)), claim(storage.SingleWriter, forWorkersIn(""))
	f.Expect(f.tryCreate(zonal)).To(failWith(codes.FailedPrecondition, "let its infra credential get persistentvolumes"))
	f.Expect(f.tryCreate(vague)).To(failWith(codes.FailedPrecondition, "get persistentvolumes and list and watch nodes"))

	grant := func(resource string, verbs ...string) {
		f.clusterRules = slices.Insert(f.clusterRules, 0, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: verbs})
		f.options.InfraKubeconfig = f.credential(f.namespace, controller.InfraRules(), f.clusterRules)
		f.restartBehind(&wire{})
	}
	grant("persistentvolumes", "get")
	f.Eventually(f.tryCreate).WithArguments(zonal).Should(Succeed())
	grant("nodes", "list", "watch")
	f.Eventually(f.tryCreate).WithArguments(vague).Should(Succeed())
}
