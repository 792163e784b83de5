package relocation_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
)

func TestRelocateWaitsForPodsThenAttachmentsThenVMs(t *testing.T) {
	f := setup(t)
	data, logs := f.provision("data"), f.provision("logs", retained)
	pod, attachment, unplug := f.use(f.blue), f.attach(f.blue, data), f.plug(f.blue, data)
	r := f.request("move", f.blue, f.green, f.selector)

	f.Await(r, ready, infrav1.ReasonSourceInUse, "Pod "+f.app+"/db-0")
	f.Expect(r.Status.Claims).To(HaveExactElements(HaveField("Reason", infrav1.ReasonSourceInUse), HaveField("Reason", infrav1.ReasonWaitingForOthers)))
	f.Delete(f.blue.Server, pod)
	f.Await(r, ready, infrav1.ReasonSourceInUse, "Node worker")
	f.Delete(f.blue.Server, attachment)
	f.Await(r, ready, infrav1.ReasonSourceInUse, "VM blue-worker")
	f.Expect([]*record.Tenancy{f.tenancy(data), f.tenancy(logs)}).To(HaveEach(belongTo(f.blue)))
	unplug()

	f.Await(r, ready, infrav1.ReasonMoved)
	f.Expect(r.Status.Progress).To(Equal("2/2"))
	f.Expect(r.Finalizers).To(BeEmpty())
	for _, v := range []*volume{data, logs} {
		f.Expect(f.tenancy(v)).To(And(belongTo(f.green), Not(beHeld())))
		f.Expect(f.claimIn(f.green, v.claim.Name)()).To(beBoundTo(v))
		f.Expect(f.pvIn(f.green, v)()).To(And(
			HaveField("Spec.CSI", v.pv.Spec.CSI), HaveField("Spec.MountOptions", v.pv.Spec.MountOptions),
			HaveField("Spec.PersistentVolumeReclaimPolicy", v.pv.Spec.PersistentVolumeReclaimPolicy),
		))
	}
}

func TestAnApplicationCanBeRemovedFromTheSourceWhileItsRequestWaits(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	attachment := f.attach(f.blue, data)
	r := f.request("move", f.blue, f.green)
	f.Await(r, ready, infrav1.ReasonSourceInUse)
	f.Edit(f.blue.Server, data.claim, func() { data.claim.Labels["version"] = "2" })
	f.Eventually(func() map[string]string { return f.tenancy(data).Claim.Labels }).Should(HaveKey("version"))

	f.Delete(f.blue.Server, data.claim)
	f.AwaitGone(f.blue.Server, data.claim)
	conn, err := infracluster.Open(t.Context(), f.Management.Config, f.Namespace)
	f.Expect(err).NotTo(HaveOccurred())
	f.blue.Prefix = "pvc"
	store, err := volumes.New(conn, f.blue.Owner)
	f.Expect(err).NotTo(HaveOccurred())
	f.Expect(store.Delete(t.Context(), data.dv.Name)).To(MatchError(ContainSubstring("VolumeRelocation move holds")))

	f.Delete(f.blue.Server, attachment)
	f.Await(r, ready, infrav1.ReasonMoved)
	f.Expect(store.Delete(t.Context(), data.dv.Name)).To(Succeed())
	f.Expect(f.tenancy(data)).To(belongTo(f.green))
	f.Expect(f.claimIn(f.green, "data")()).To(And(beBoundTo(data), HaveField("Labels", HaveKey("version"))))
}

func TestFailoverAsksTheSourceNothingAndRestoresOnlyAfterTheDetach(t *testing.T) {
	f := newFixture(t)
	data := f.provision("data")
	unplug := f.plug(f.blue, data)
	f.Delete(f.Management, f.blue.kubeconfig)
	f.start(nil)
	r := f.request("move", f.blue, f.green, f.selector)
	f.Await(r, ready, infrav1.ReasonWaitingForTenant, "Cluster blue", "Failover")

	f.Edit(f.Management, f.blue.cluster, func() { f.blue.cluster.Spec.Paused = new(true) })
	f.Await(r, clusterv1.PausedCondition, clusterv1.PausedReason)
	before, since := client.MergeFrom(r.DeepCopy()), metav1.Unix(1e9, 0)
	meta.FindStatusCondition(r.Status.Conditions, clusterv1.PausedCondition).LastTransitionTime = since
	f.Expect(f.Management.Client.Status().Patch(t.Context(), r, before)).To(Succeed())
	f.Edit(f.Management, r, func() { r.Annotations = labels.Merge(r.Annotations, labels.Set{"example.com/wake": ""}) })
	f.Consistently(controllertest.Read(f.Fixture, f.Management, r)).Should(
		HaveField("Status.Conditions", ContainElement(HaveField("LastTransitionTime", since))), "a pause that lasts is no transition")

	f.Edit(f.Management, r, func() { failover(&r.Spec) })
	f.Await(r, ready, infrav1.ReasonWaitingForDetach, "VM blue-worker")
	f.Expect(r.Status.Claims).To(ConsistOf(HaveField("Phase", infrav1.PhaseDetaching)))
	f.Expect(f.tenancy(data)).To(And(belongTo(f.green), beHeld()))
	f.Expect(f.Exists(f.green.Server, data.pv)).To(BeFalse())

	unplug()
	f.Await(r, ready, infrav1.ReasonMoved)
}

func TestAVolumeOfKubevirtCSILosesItsOldLabels(t *testing.T) {
	f := setup(t)
	legacy := map[string]string{"tenant": "blue"}
	f.Edit(f.Management, f.blue.bridge, func() { f.blue.bridge.Spec.Takeover = &infrav1.Takeover{Labels: legacy} })
	data := f.provision("data", func(v *volume) { v.dv.Labels = legacy })
	f.Edit(f.Management, data.dv, func() { data.dv.Annotations = nil })

	f.move("move", f.blue, f.green)
	f.Expect(f.tenancy(data)).To(belongTo(f.green))
	f.Expect(data.dv.Labels).To(Equal(f.green.Labels()))
}

func TestADeletedClustersVolumesMoveByClaimAndByName(t *testing.T) {
	f := setup(t)
	data, logs := f.provision("data", retained), f.provision("logs", retained)
	f.Delete(f.Management, f.blue.cluster, f.blue.bridge)
	f.AwaitGone(f.Management, f.blue.cluster)

	f.move("by-claim", f.blue, f.green)
	f.move("by-name", nil, f.green, logs.byName)
	f.Expect(f.claimIn(f.green, "data")()).To(beBoundTo(data))
	f.Expect(f.claimIn(f.green, "logs")()).To(beBoundTo(logs))
}

func TestMovingBackReusesTheLeftoversAndWakesNoEarlierRequest(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	attachment := f.attach(f.blue, data)
	there := f.move("there", f.blue, f.green, failover)
	// The volume grows and is retained in green.
	pv, claim := data.pv.DeepCopy(), f.newClaim("data")
	f.Edit(f.green.Server, pv, func() {
		pv.Spec.Capacity, pv.Spec.PersistentVolumeReclaimPolicy = size("2Gi"), corev1.PersistentVolumeReclaimRetain
	})
	f.Edit(f.green.Server, claim, func() { claim.Spec.Resources.Requests = size("2Gi") })

	back := f.request("back", f.green, f.blue)
	f.Await(back, ready, infrav1.ReasonWaitingForTarget, "still has it attached")
	f.Delete(f.blue.Server, attachment)
	f.Await(back, ready, infrav1.ReasonMoved)
	f.Expect(f.claimIn(f.blue, "data")()).To(And(
		beBoundTo(data), HaveField("UID", data.claim.UID), HaveField("Spec.Resources.Requests", size("2Gi"))))
	f.Expect(f.pvIn(f.blue, data)()).To(And(
		HaveField("Spec.Capacity", size("2Gi")), HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimRetain)))

	// As clusterctl move leaves it.
	f.Edit(f.Management, there, func() { there.Status = infrav1.VolumeRelocationStatus{} })
	f.Await(there, ready, infrav1.ReasonMoved)
	f.Expect(there.Status.Progress).To(Equal("1/1"))
	f.Expect(f.tenancy(data)).To(And(belongTo(f.blue), Not(beHeld())))
}

func TestMovingBackReplacesAReleasedPersistentVolume(t *testing.T) {
	f := setup(t)
	data := f.provision("data")
	f.move("there", f.blue, f.green)
	f.Delete(f.blue.Server, data.claim)
	f.Eventually(f.pvIn(f.blue, data)).Should(HaveField("Status.Phase", corev1.VolumeReleased))

	f.move("back", f.green, f.blue)
	f.Expect(f.claimIn(f.blue, "data")()).To(beBoundTo(data))
	f.Expect(f.pvIn(f.blue, data)()).To(And(
		HaveField("UID", Not(Equal(data.pv.UID))), HaveField("Spec.PersistentVolumeReclaimPolicy", corev1.PersistentVolumeReclaimDelete)))
}

func TestTheMetadataPolicyAndARenameDecideWhatTheClaimCarries(t *testing.T) {
	const ocm, helm = "apps.open-cluster-management.io/hosting-subscription", "meta.helm.sh/release-name"
	f := setup(t)
	marked := func(v *volume) {
		v.claim.Annotations = map[string]string{
			ocm: "ns/app", helm: "db", "example.com/owner": "team", "example.com/cache": "x", "apps.open-cluster-management.io/do-not-delete": "true",
		}
	}
	f.provision("data", marked)
	logs := f.provision("logs", marked)
	carried := func(name string) map[string]string {
		claim, err := f.claimIn(f.green, name)()
		f.Expect(err).NotTo(HaveOccurred())
		f.Expect(claim.Labels).To(Equal(map[string]string{"app": "db"}))
		delete(claim.Annotations, "pv.kubernetes.io/bind-completed")
		return claim.Annotations
	}

	f.move("minimal", f.blue, f.green, func(spec *infrav1.VolumeRelocationSpec) {
		spec.ClaimMetadata = infrav1.ClaimMetadata{Policy: infrav1.MetadataMinimal, Keep: []string{"example.com/*"}, Drop: []string{"example.com/cache"}}
	})
	f.Expect(carried("data")).To(Equal(map[string]string{ocm: "ns/app", "example.com/owner": "team"}))

	r := f.move("renamed", f.blue, f.green, logs.byName, func(spec *infrav1.VolumeRelocationSpec) {
		spec.Volumes[0].Claim = infrav1.ClaimReference{Namespace: f.app, Name: "old-logs"}
	})
	f.Expect(carried("old-logs")).To(Equal(map[string]string{"example.com/owner": "team", "example.com/cache": "x"}))
	f.Expect(r.Status.Claims).To(ConsistOf(HaveField("Message", ContainSubstring(helm))))
	f.Expect(f.tenancy(logs).Claim.Name).To(Equal("old-logs"))
}
