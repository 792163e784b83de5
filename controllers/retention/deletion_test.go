package retention_test

import (
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

func TestDeletingAClusterDeletesOnlyWhatIsKnownToBeUnwanted(t *testing.T) {
	f := setup(t)
	doomed, kept, dropped, borrowed := f.volume("doomed", del), f.volume("kept", retain), f.volume("dropped", del), f.volume("borrowed", del)
	f.remove(f.Tenant, dropped.pv)
	f.vm("stranger", "", borrowed)
	neverSeen := f.dataVolume("never-seen")
	unfinished := f.dataVolume("unfinished", func(dv *cdiv1.DataVolume) { record.Volume{Provisional: true}.Write(dv) })
	bootDisk := f.dataVolume("boot", func(dv *cdiv1.DataVolume) { delete(dv.Labels, infrav1.TenantStorageLabel) })

	f.deleteCluster()
	f.expectDeleted(doomed.DataVolume, unfinished)
	f.expectKept(kept.DataVolume, record.KeptByPolicy)
	f.expectKept(dropped.DataVolume, record.KeptAsUnknown)
	f.expectKept(neverSeen, record.KeptAsUnknown)
	f.expectKept(borrowed.DataVolume, record.KeptInUse)
	f.Expect(f.tenancy(bootDisk)()).To(BeZero())
	f.Eventually(f.Events).Should(ContainElement(And(HaveField("Regarding.Kind", "Cluster"), HaveField("Note", ContainSubstring("kept 2 (PolicyUnknown)")))))
}

func TestWhatStaysKeepsItsSources(t *testing.T) {
	f := setup(t)
	plain, ofRetained, ofUnknown, ofCopy := f.volume("a", del), f.volume("b", del), f.volume("c", del), f.volume("d", del)
	doomed := f.snapshot("doomed", plain, snapshotv1.VolumeSnapshotContentDelete)
	retained := f.snapshot("retained", ofRetained, snapshotv1.VolumeSnapshotContentRetain)
	unknown := f.snapshot("unknown", ofUnknown, "")
	needed := f.snapshot("needed", ofCopy, snapshotv1.VolumeSnapshotContentDelete)
	f.volume("unfilled", retain, func(dv *cdiv1.DataVolume) {
		dv.Spec.Source = &cdiv1.DataVolumeSource{Snapshot: &cdiv1.DataVolumeSourceSnapshot{Namespace: f.home, Name: needed.Name}}
	})

	f.deleteCluster()
	f.expectDeleted(plain.DataVolume, doomed)
	f.expectKept(retained, record.KeptByPolicy)
	f.expectKept(unknown, record.KeptAsUnknown)
	f.expectKept(needed, record.KeptAsSource)
	for _, source := range []volume{ofRetained, ofUnknown, ofCopy} {
		f.expectKept(source.DataVolume, record.KeptAsSource)
	}
}

func TestNothingGoesBeforeTheVMsAndTheTenantHasTheLastWord(t *testing.T) {
	f := setup(t)
	doomed, saved := f.volume("doomed", retain), f.volume("saved", del)
	worker := f.vm("worker", f.home)
	f.Delete(f.Management, f.cluster)
	f.Await(f.bridge, settled, infrav1.ReasonWaitingForClusterDeletion)
	f.dismantle()
	f.Await(f.bridge, settled, infrav1.ReasonWaitingForVMs, "worker")

	f.setPolicy(doomed, del)
	f.setPolicy(saved, retain)
	f.Delete(f.Infra, worker)
	f.AwaitGone(f.Management, f.cluster)
	f.expectDeleted(doomed.DataVolume)
	f.expectKept(saved.DataVolume, record.KeptByPolicy)
}

func TestATenantThatGoesWithItsClusterLeaksNothing(t *testing.T) {
	f := setup(t)
	doomed, kept := f.volume("doomed", del), f.volume("kept", retain)
	f.Delete(f.Management, f.cluster)
	f.Eventually(f.tenancy(doomed.DataVolume)).ShouldNot(HaveField("ConfirmedFor", BeZero()))
	f.toTenant.cut()
	f.awaitOutage()

	f.dismantle()
	f.AwaitGone(f.Management, f.cluster)
	f.expectDeleted(doomed.DataVolume)
	f.expectKept(kept.DataVolume, record.KeptByPolicy)
}

func TestAPolicyFromBeforeAnOutageDeletesNothing(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.toTenant.cut()
	f.setPolicy(v, retain)
	f.awaitOutage()

	f.deleteCluster()
	f.Expect(f.tenancy(v.DataVolume)()).To(And(HaveField("Policy", del), HaveField("Kept", record.KeptAsUnknown)))
}

func TestATenantThatIsBackFromAnOutageIsReadOnceMore(t *testing.T) {
	f := setup(t)
	doomed, saved := f.volume("doomed", del), f.volume("saved", del)
	f.toTenant.cut()
	f.setPolicy(saved, retain)
	f.awaitOutage()
	f.toTenant.down.Store(false)

	f.deleteCluster()
	f.expectDeleted(doomed.DataVolume)
	f.expectKept(saved.DataVolume, record.KeptByPolicy)
}

func TestKeepAllCanBeSetDuringTheDeletion(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Delete(f.Management, f.cluster)
	f.Await(f.bridge, settled, infrav1.ReasonWaitingForClusterDeletion)
	f.Edit(f.Management, f.bridge, func() { f.bridge.Spec.OnClusterDeletion = infrav1.ClusterDeletionKeepAll })
	f.dismantle()
	f.AwaitGone(f.Management, f.cluster)
	f.expectKept(v.DataVolume, record.KeptByBridge)
}

func TestACredentialForAnotherClusterSettlesNothingUntilKeepAllIsSet(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Edit(f.Management, f.credential, func() { f.credential.Data["kubeconfig"] = f.Management.Kubeconfig })
	f.Await(f.bridge, infrav1.VolumesRecordedCondition, infrav1.ReasonInfraChanged)
	f.Delete(f.Management, f.cluster)
	f.dismantle()
	f.Await(f.bridge, settled, infrav1.ReasonInfraChanged, "KeepAll")
	f.Expect(f.finalizers(f.cluster)()).To(ConsistOf(infrav1.VolumesFinalizer))

	f.Edit(f.Management, f.bridge, func() { f.bridge.Spec.OnClusterDeletion = infrav1.ClusterDeletionKeepAll })
	f.AwaitGone(f.Management, f.cluster)
	f.Expect(f.Exists(f.Infra, v.DataVolume)).To(BeTrue())
}

func TestAPausedClusterIsSettledOnlyOnceItResumes(t *testing.T) {
	f := setup(t)
	v := f.volume("data", del)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	f.Delete(f.Management, f.cluster)
	f.dismantle()
	f.Consistently(f.tenancy(v.DataVolume)).Should(HaveField("ConfirmedFor", BeZero()))

	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(false) })
	f.AwaitGone(f.Management, f.cluster)
	f.expectDeleted(v.DataVolume)
}

func TestARelocatedOrMovingVolumeIsNotTheOldClustersToDelete(t *testing.T) {
	f := setup(t)
	gone, moving := f.volume("gone", del), f.volume("moving", del)
	f.Delete(f.Management, f.cluster)
	for _, v := range []volume{gone, moving} {
		f.Eventually(f.tenancy(v.DataVolume)).ShouldNot(HaveField("ConfirmedFor", BeZero()))
	}
	f.Edit(f.Infra, gone.DataVolume, func() { gone.Labels[infrav1.ClusterID] = "another" })
	version := gone.ResourceVersion
	tenancy, err := f.tenancy(moving.DataVolume)()
	f.Expect(err).NotTo(HaveOccurred())
	tenancy.Move = &record.Move{Request: "r", From: tenancy.Cluster}
	f.Edit(f.Infra, moving.DataVolume, func() { tenancy.Write(moving.DataVolume) })

	f.dismantle()
	f.AwaitGone(f.Management, f.cluster)
	f.expectKept(moving.DataVolume, record.KeptAsUnknown)
	f.expectKept(gone.DataVolume, "")
	f.Expect(gone.ResourceVersion).To(Equal(version))
}

func TestVolumesOfKubevirtCSIAreSettledAndANamesakeInheritsNone(t *testing.T) {
	f := setup(t)
	takeover := &infrav1.Takeover{Labels: map[string]string{"tenant": "c"}}
	f.Edit(f.Management, f.bridge, func() { f.bridge.Spec.Takeover = takeover })
	legacy := func(dv *cdiv1.DataVolume) { dv.Labels = map[string]string{"tenant": "c"} }
	doomed, kept := f.volume("doomed", del, legacy), f.volume("kept", retain, legacy)
	f.deleteCluster()
	f.expectDeleted(doomed.DataVolume)
	f.expectKept(kept.DataVolume, record.KeptByPolicy)
	f.Expect(kept.Labels).To(HaveKeyWithValue(infrav1.ClusterID, f.home))
	version := kept.ResourceVersion

	f.Delete(f.Management, f.bridge, &corev1.Secret{ObjectMeta: f.Meta("c-kubeconfig")})
	f.AwaitGone(f.Management, f.bridge)
	f.cluster, f.bridge = f.addCluster("c", "namesake")
	f.Edit(f.Management, f.bridge, func() { f.bridge.Spec.Takeover = takeover })
	f.setPolicy(kept, del)
	f.deleteCluster()
	f.expectKept(kept.DataVolume, record.KeptByPolicy)
	f.Expect(kept.ResourceVersion).To(Equal(version))
}
