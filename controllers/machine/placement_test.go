package machine_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/testenv"
)

// expectLabels checks every place that carries a region or zone. An empty value must be absent.
func (f *fixture) expectLabels(region, zone string) {
	f.T.Helper()
	for where, labels := range map[string]map[string]string{"VM": f.vm.Labels, "VMI template": f.vm.Spec.Template.ObjectMeta.Labels, "Node": f.node.Labels} {
		for key, value := range map[string]string{corev1.LabelTopologyRegion: region, corev1.LabelTopologyZone: zone} {
			if value == "" {
				f.Expect(labels).NotTo(HaveKey(key), where)
			} else {
				f.Expect(labels).To(HaveKeyWithValue(key, value), where)
			}
		}
	}
	f.Expect(f.machine.Status.FailureDomain).To(Equal(zone))
	f.Expect(record.ReadNode(f.node)).To(Equal(&record.Node{Version: 1, VM: f.vm.Namespace + "/" + f.vm.Name, Region: region, Zone: zone}))
}

func TestTheZoneOfTheDisksReachesTheVMAndTheNode(t *testing.T) {
	for name, row := range map[string]struct {
		zones                       []string
		failureDomain, region, zone string
	}{
		"one zone":                         {zones: []string{"a"}, region: "r1", zone: "a"},
		"several zones":                    {zones: []string{"a", "b"}, region: "r1"},
		"several zones and failure domain": {zones: []string{"a", "b"}, failureDomain: "b", region: "r1", zone: "b"},
		"no zones":                         {},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t)
			f.disks(f.Class(f.infra, "disk", row.zones...))
			f.owner.Spec.FailureDomain = row.failureDomain
			f.node.Labels = map[string]string{corev1.LabelTopologyZone: "guessed"}
			f.create()
			f.boot()
			f.join()
			f.expectLabels(row.region, row.zone)
		})
	}
}

func TestAClassMadeAgainRelabelsNothing(t *testing.T) {
	f := setup(t)
	class := f.Class(f.infra, "disk", "a")
	f.disks(class)
	f.create()
	f.boot()
	f.Delete(f.infra, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: class}})
	f.Class(f.infra, "disk", "b")
	// As after clusterctl move.
	f.Edit(f.Management, f.machine, func() { f.machine.Status = infrav1.KubevirtMachineStatus{} })
	f.join()
	f.awaitVM()
	f.expectLabels("r1", "a")

	f.Edit(f.Tenant, f.node, func() { f.node.Labels[corev1.LabelTopologyZone] = "b" })
	f.Eventually(controllertest.Read(f.Fixture, f.Tenant, f.node)).Should(HaveField("Labels", HaveKeyWithValue(corev1.LabelTopologyZone, "a")))
}

func TestDisksInDifferentZonesGetNoVM(t *testing.T) {
	f := setup(t)
	a, b := f.Class(f.infra, "in-a", "a"), f.Class(f.infra, "in-b", "b")
	f.disks(a, b)
	f.create()
	f.await(infrav1.TopologyResolvedCondition, topology.ReasonConflict, "disk0", a, "disk1", b)
	f.await(clusterv1.ReadyCondition, topology.ReasonConflict)
	f.Expect(f.Exists(f.infra, f.vm) || f.Exists(f.infra, f.secret)).To(BeFalse())
}

func TestAMissingClassIsAwaited(t *testing.T) {
	f := setup(t)
	f.disks(f.Unique("late"))
	f.create()
	f.await(clusterv1.ReadyCondition, topology.ReasonClassNotFound, f.Unique("late"))
	f.Class(f.infra, "late", "c")
	f.awaitVM()
	f.Expect(f.vm.Labels).To(HaveKeyWithValue(corev1.LabelTopologyZone, "c"))
}

func TestAZoneWithoutHostsIsReportedUntilOneAppears(t *testing.T) {
	f := setup(t)
	zone := f.Unique("zone")
	f.disks(f.Class(f.infra, "disk", zone))
	f.create()
	f.await(infrav1.TopologyResolvedCondition, infrav1.ReasonNoMatchingHost, zone)
	f.Hosts(f.infra, zone)
	f.await(infrav1.TopologyResolvedCondition, infrav1.ReasonResolved)
}

func TestTheAffinityCanBeLeftOut(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.infra, "disk", "a"))
	f.machine.Spec.Placement.DiskAffinity = infrav1.DiskAffinityNone
	f.create()
	f.awaitVM()
	f.Expect(f.vm.Labels).To(HaveKeyWithValue(corev1.LabelTopologyZone, "a"))
	f.Expect(f.vm.Spec.Template.Spec.Affinity).To(BeNil())
}

func TestCAPKsCredentialGivesAWorkingMachineWithoutLabels(t *testing.T) {
	f := setup(t)
	user := f.Infra.User(t, testenv.CAPKRules...)
	f.useExternalInfra(user.Kubeconfig)
	f.disks(f.Class(f.infra, "disk", "a"))
	f.create()
	f.boot()
	f.join()
	f.expectLabels("", "")
	f.await(infrav1.TopologyResolvedCondition, infrav1.ReasonPermissionDenied, "list storageclasses")

	f.Infra.Grant(t, user, storagev1.GroupName, "storageclasses", "list", "watch")
	// The watch finds out when it next tries, and a machine is placed only once.
	count := 0
	f.Eventually(func() string {
		count++
		next := f.addSibling(fmt.Sprint("next-", count), f.Unique("disk"))
		f.Eventually(controllertest.Read(f.Fixture, f.Management, next)).Should(HaveField("Spec.ProviderID", Not(BeEmpty())))
		vm, err := controllertest.Read(f.Fixture, f.infra, &kubevirtv1.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: f.vm.Namespace, Name: next.Name}})()
		f.Expect(err).NotTo(HaveOccurred())
		return vm.Labels[corev1.LabelTopologyZone]
	}).WithPolling(time.Second).Should(Equal("a"))
}

func (f *fixture) offer(zones ...string) {
	f.Edit(f.Management, f.cluster, func() {
		f.cluster.Status.FailureDomains = nil
		for _, zone := range zones {
			f.cluster.Status.FailureDomains = append(f.cluster.Status.FailureDomains, clusterv1.FailureDomain{Name: zone, ControlPlane: new(true)})
		}
	})
}

// createInControlPlane puts the machine in the first zone, and lets it start once its controller knows that all are offered.
func (f *fixture) createInControlPlane(zones ...string) {
	f.cluster.Spec.ControlPlaneRef = clusterv1.ContractVersionedObjectReference{APIGroup: "controlplane.cluster.x-k8s.io", Kind: "KubeadmControlPlane", Name: "c"}
	f.owner.Labels = map[string]string{clusterv1.MachineControlPlaneLabel: ""}
	f.owner.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "controlplane.cluster.x-k8s.io/v1beta2", Kind: "KubeadmControlPlane", Name: "c", UID: "uid", Controller: new(true)},
	}
	f.owner.Spec.FailureDomain = zones[0]
	f.machine.Annotations = map[string]string{clusterv1.PausedAnnotation: ""}
	f.create()
	f.offer(zones...)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	f.await(clusterv1.PausedCondition, clusterv1.PausedReason, "spec.paused")
	f.Edit(f.Management, f.machine, func() { f.machine.Annotations = nil })
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = nil })
}

func TestAControlPlaneMachineInAWithdrawnZoneMakesWayForAnother(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.infra, "disk", "b"))
	f.createInControlPlane("a")
	f.await(clusterv1.ReadyCondition, topology.ReasonConflict)
	f.Expect(f.Exists(f.Management, f.owner)).To(BeTrue(), "a zone that is still offered would be picked again")

	f.offer("b")
	f.AwaitGone(f.Management, f.owner)
}

func TestAControlPlaneMachineGetsNoVMInACordonedZone(t *testing.T) {
	f := setup(t)
	zone := f.Unique("cordoned")
	f.Hosts(f.infra, zone)
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "host-" + zone}}
	f.Edit(f.infra, host, func() { host.Spec.Unschedulable = true })
	f.createInControlPlane(zone, "b")
	f.await(clusterv1.ReadyCondition, infrav1.ReasonUnschedulable, "failure domain "+zone)
	f.Expect(f.Exists(f.infra, f.vm)).To(BeFalse())

	f.offer("b")
	f.AwaitGone(f.Management, f.owner)
}

func TestAWorkerInTheWrongZoneIsOnlyReported(t *testing.T) {
	f := setup(t)
	f.disks(f.Class(f.infra, "disk", "b"))
	f.owner.Spec.FailureDomain = "a"
	f.create()
	f.await(clusterv1.ReadyCondition, topology.ReasonConflict)
	f.Expect(f.Exists(f.Management, f.owner)).To(BeTrue())
}
