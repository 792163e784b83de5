package sim_test

import (
	"net/http"
	"os"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	gib = 1 << 30
	// offset lies beyond a hole.
	offset = gib / 2
)

func withoutPopulator() map[string]string {
	return map[string]string{"cdi.kubevirt.io/storage.usePopulator": "false"}
}

// provision creates the DataVolume, and returns its claim once it has succeeded.
func (f *fixture) provision(dv *cdiv1.DataVolume) *corev1.PersistentVolumeClaim {
	f.t.Helper()
	f.create(dv)
	f.Eventually(read[cdiv1.DataVolume](f, dv.Name)).Should(And(inPhase(cdiv1.Succeeded), haveCondition(cdiv1.DataVolumeBound, corev1.ConditionTrue, "Bound", "")))
	return get[corev1.PersistentVolumeClaim](f, dv.Name)
}

func (f *fixture) volumeOf(claim string) *corev1.PersistentVolume {
	return get[corev1.PersistentVolume](f, get[corev1.PersistentVolumeClaim](f, claim).Spec.VolumeName)
}

func bePinnedTo(key string, values ...string) OmegaMatcher {
	return HaveField("Spec.NodeAffinity.Required.NodeSelectorTerms", HaveExactElements(HaveField("MatchExpressions",
		ContainElement(And(HaveField("Key", key), HaveField("Values", HaveExactElements(BeElementOf(values))))))))
}

func (f *fixture) file(claim string) string {
	f.t.Helper()
	path, err := simulator.VolumeFile(f.ctx, f.key(claim))
	f.Expect(err).NotTo(HaveOccurred())
	return path
}

func (f *fixture) open(claim string) *os.File {
	file, err := os.OpenFile(f.file(claim), os.O_RDWR, 0)
	f.Expect(err).NotTo(HaveOccurred())
	f.t.Cleanup(func() { _ = file.Close() })
	return file
}

func (f *fixture) write(claim, word string) {
	f.Expect(f.open(claim).WriteAt([]byte(word), offset)).To(Equal(len(word)))
}

func (f *fixture) expectToHold(claim, word string) {
	f.t.Helper()
	found := make([]byte, len(word))
	f.Expect(f.open(claim).ReadAt(found, offset)).To(Equal(len(word)))
	f.Expect(string(found)).To(Equal(word))
}

func (f *fixture) expectEvent(object, reason, words string) {
	f.t.Helper()
	f.Eventually(func() ([]corev1.Event, error) {
		var events corev1.EventList
		err := cluster.Client.List(f.ctx, &events, client.InNamespace(f.namespace), client.MatchingFields{"involvedObject.name": object})
		return events.Items, err
	}).Should(ContainElement(And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(words)))))
}

func (f *fixture) limitStorage(limit string) *corev1.ResourceQuota {
	quota := &corev1.ResourceQuota{ObjectMeta: f.meta("quota"), Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(limit)},
	}}
	f.create(quota)
	f.Eventually(read[corev1.ResourceQuota](f, quota.Name)).Should(HaveField("Status.Used", Not(BeEmpty())))
	return quota
}

func TestAClaimTakesItsModesFromTheProfileOfItsClass(t *testing.T) {
	f := parallel(t)
	haveModes := func(class string, access corev1.PersistentVolumeAccessMode, mode corev1.PersistentVolumeMode, bytes int64) OmegaMatcher {
		return HaveField("Spec", And(HaveField("StorageClassName", &class), HaveField("AccessModes", ConsistOf(access)),
			HaveField("VolumeMode", &mode), HaveField("Resources.Requests", HaveKeyWithValue(corev1.ResourceStorage,
				WithTransform(func(q resource.Quantity) int64 { return q.Value() }, Equal(bytes))))))
	}
	const withOverhead = 1138166334 // 1 GiB and 6%
	asFile := f.blank("file", storage.Replicated)
	asFile.Spec.Storage.VolumeMode = new(corev1.PersistentVolumeFilesystem)

	f.Expect(f.provision(f.blank("default", ""))).To(haveModes(storage.Replicated, corev1.ReadWriteMany, corev1.PersistentVolumeBlock, gib))
	f.Expect(f.provision(f.blank("single", storage.SingleWriter))).To(haveModes(storage.SingleWriter, corev1.ReadWriteOnce, corev1.PersistentVolumeFilesystem, withOverhead))
	f.Expect(f.provision(asFile)).To(haveModes(storage.Replicated, corev1.ReadWriteOnce, corev1.PersistentVolumeFilesystem, withOverhead))
	f.Expect(f.volumeOf("default").Spec.NodeAffinity).To(BeNil())
	f.Eventually(read[cdiv1.CDIConfig](f, cdi.ConfigName)).Should(
		HaveField("Status.FilesystemOverhead.StorageClass", HaveKeyWithValue(storage.SharedFilesystem, cdiv1.Percent("0.06"))))
}

func TestTheVirtualisationDefaultBeatsKubernetes(t *testing.T) {
	f := serial(t)
	class := storage.CephClass(f.namespace, storagev1.VolumeBindingImmediate, hosts.ZoneC)
	class.Annotations = map[string]string{"storageclass.kubevirt.io/is-default-virt-class": "true"}
	f.create(class)
	f.Eventually(read[cdiv1.StorageProfile](f, class.Name)).Should(HaveField("Status.ClaimPropertySets", Not(BeEmpty())))
	f.Expect(f.provision(f.blank("disk", "")).Spec.StorageClassName).To(Equal(&class.Name))
	f.delete(class)
	f.awaitGone(&cdiv1.StorageProfile{ObjectMeta: metav1.ObjectMeta{Name: class.Name}})
}

func TestLateBindingWaitsAndImmediateBindingPicksOneZone(t *testing.T) {
	f := parallel(t)
	old, forced := f.blank("old", storage.MultiZone), f.blank("forced", storage.ZoneC)
	old.Annotations = withoutPopulator()
	forced.Annotations = map[string]string{"cdi.kubevirt.io/storage.bind.immediate.requested": ""}
	f.create(f.blank("late", storage.MultiZone), old)
	f.provision(f.blank("immediate", storage.MultiZoneImmediate))
	f.provision(forced)

	f.Eventually(read[cdiv1.DataVolume](f, "late")).Should(inPhase(cdiv1.PendingPopulation))
	f.Eventually(read[cdiv1.DataVolume](f, "old")).Should(inPhase(cdiv1.WaitForFirstConsumer))
	f.Expect(f.volumeOf("immediate")).To(bePinnedTo(corev1.LabelTopologyZone, hosts.ZoneA, hosts.ZoneB))
	f.Expect(f.volumeOf("forced")).To(bePinnedTo(corev1.LabelTopologyZone, hosts.ZoneC))
}

func TestADataVolumeExplainsWhyItHasNoVolume(t *testing.T) {
	f := parallel(t)
	unknown := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: f.namespace + "-unknown"}, Provisioner: "example.com/unknown"}
	failing := storage.CephClass(f.namespace+"-failing", storagev1.VolumeBindingImmediate, hosts.ZoneA)
	large := f.blank("large", "")
	large.Spec.Storage.Resources.Requests = size("3Gi")
	mend := simulator.FailProvisioning(failing.Name, "pool is full")
	f.create(unknown, failing)
	quota := f.limitStorage("2Gi")
	f.create(f.blank("unknown", unknown.Name), f.blank("absent", "absent"), f.blank("failing", failing.Name), large)

	for name, cause := range map[string][2]string{
		"unknown": {"ErrClaimNotValid", "no accessMode specified in StorageProfile"},
		"absent":  {"ErrClaimNotValid", "no storageClass to choose profile"},
		"failing": {"Pending", "pool is full"},
		"large":   {"ErrExceededQuota", "exceeded quota: quota"},
	} {
		f.Eventually(read[cdiv1.DataVolume](f, name)).Should(haveCondition(cdiv1.DataVolumeBound, corev1.ConditionFalse, cause[0], cause[1]))
	}
	f.expectEvent("failing", "ProvisioningFailed", "pool is full")

	mend()
	f.delete(quota)
	f.Eventually(read[cdiv1.DataVolume](f, "failing")).Should(inPhase(cdiv1.Succeeded))
	f.Eventually(read[cdiv1.DataVolume](f, "large")).Should(inPhase(cdiv1.Succeeded))
}

func TestAnImportTakesThreeClaimsForAWhile(t *testing.T) {
	f := parallel(t)
	quota := f.limitStorage("3Gi")
	dv := f.blank("disk", "")
	dv.Spec.Source = &cdiv1.DataVolumeSource{HTTP: &cdiv1.DataVolumeSourceHTTP{URL: "http://images.invalid/disk.qcow2"}}
	f.create(dv)
	f.Eventually(read[cdiv1.DataVolume](f, "disk")).Should(inPhase(cdiv1.ImportScheduled))
	prime := "prime-" + string(get[corev1.PersistentVolumeClaim](f, "disk").UID)
	f.expectEvent(prime, "ErrExceededQuota", prime+"-scratch")

	f.delete(quota)
	f.Eventually(read[cdiv1.DataVolume](f, "disk")).Should(inPhase(cdiv1.Succeeded))
	f.awaitGone(&corev1.PersistentVolumeClaim{ObjectMeta: f.meta(prime)})
}

// The figures were measured on XFS.
func TestADiskImageFallsShortOfItsClaimAndGrowsOnlyWhereKubeVirtLetsIt(t *testing.T) {
	f := serial(t)
	runWithoutGates := func(version string) {
		f.configure(func(kubevirt *kubevirtv1.KubeVirt) {
			kubevirt.Spec.Configuration.DeveloperConfiguration, kubevirt.Status.ObservedKubeVirtVersion = nil, version
		})
	}
	runWithoutGates("v1.8.1")
	vm := f.newVM("vm", storage.SharedFilesystem)
	vm.Spec.DataVolumeTemplates[0].Spec.Storage.Resources.Requests = size("10Gi")
	f.boot(vm)
	image := f.open("vm-root")
	f.Expect(image.Stat()).To(HaveField("Size()", BeNumerically("~", 10*gib-162*storage.MiB, storage.MiB)))

	claim := get[corev1.PersistentVolumeClaim](f, "vm-root")
	f.Expect(f.edit(claim, func() { claim.Spec.Resources.Requests = size("21788Mi") })).To(Succeed())
	f.Eventually(read[corev1.PersistentVolumeClaim](f, claim.Name)).Should(HaveField("Status.Capacity", size("21788Mi")))
	f.Consistently(image.Stat).Should(HaveField("Size()", BeNumerically("<", 10*gib)))
	runWithoutGates("v1.8.2")
	f.Eventually(image.Stat).Should(HaveField("Size()", BeNumerically("~", 20*gib-233*storage.MiB, storage.MiB)))
}

func TestOnlyTheClaimCanGrowAndItKeepsItsBytes(t *testing.T) {
	f := parallel(t)
	dv := f.blank("disk", "")
	claim := f.provision(dv)
	f.write("disk", "kept")
	f.Expect(f.edit(dv, func() { dv.Spec.Storage.Resources.Requests = size("2Gi") })).To(beRefused(http.StatusUnprocessableEntity, "Cannot update DataVolume Spec"))
	f.Expect(f.edit(claim, func() { claim.Spec.Resources.Requests = size("2Gi") })).To(Succeed())

	f.Eventually(read[corev1.PersistentVolumeClaim](f, "disk")).Should(HaveField("Status.Capacity", size("2Gi")))
	f.Expect(f.open("disk").Stat()).To(HaveField("Size()", int64(2*gib)))
	f.expectToHold("disk", "kept")
}

func TestClonesAndRestoresHoldTheBytesOfTheirMoment(t *testing.T) {
	f := parallel(t)
	copyOf := func(name, class string, source corev1.TypedObjectReference) *cdiv1.DataVolume {
		dv := f.blank(name, class)
		dv.Spec.Source, dv.Spec.Storage.DataSourceRef = nil, &source
		return dv
	}
	original := corev1.TypedObjectReference{Kind: "PersistentVolumeClaim", Name: "original"}
	f.provision(f.blank("original", ""))
	f.write("original", "early")
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: f.meta("snapshot"), Spec: snapshotv1.VolumeSnapshotSpec{
		Source: snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &original.Name},
	}}
	f.create(snapshot)
	f.Eventually(read[snapshotv1.VolumeSnapshot](f, "snapshot")).Should(HaveField("Status", HaveValue(HaveField("ReadyToUse", new(true)))))
	f.write("original", "later")

	byCDI := f.blank("by-cdi", storage.SingleWriter)
	byCDI.Spec.Source = &cdiv1.DataVolumeSource{PVC: &cdiv1.DataVolumeSourcePVC{Namespace: f.namespace, Name: "original"}}
	f.create(copyOf("other-driver", storage.SingleWriter, original))
	f.provision(byCDI)
	byReference := f.blank("by-reference", "")
	byReference.Spec.Source, byReference.Spec.SourceRef = nil, &cdiv1.DataVolumeSourceRef{Kind: cdiv1.DataVolumeDataSource, Name: "image"}
	f.create(&cdiv1.DataSource{ObjectMeta: f.meta("image"), Spec: cdiv1.DataSourceSpec{Source: cdiv1.DataSourceSource{PVC: byCDI.Spec.Source.PVC}}})
	f.provision(byReference)
	f.provision(copyOf("clone", "", original))
	f.provision(copyOf("restored", "", corev1.TypedObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: "snapshot"}))
	f.write("original", "final")
	f.expectToHold("restored", "early")
	f.expectToHold("clone", "later")
	f.expectToHold("by-cdi", "later")
	f.expectToHold("by-reference", "later")
	f.Expect(get[corev1.PersistentVolumeClaim](f, "other-driver")).To(inPhase(corev1.ClaimPending))

	content := get[snapshotv1.VolumeSnapshotContent](f, *get[snapshotv1.VolumeSnapshot](f, "snapshot").Status.BoundVolumeSnapshotContentName)
	f.delete(snapshot)
	f.awaitGone(snapshot)
	f.awaitGone(content)
}

func TestARetainedVolumeOutlivesItsClaim(t *testing.T) {
	f := parallel(t)
	dv := f.blank("disk", "")
	f.provision(dv)
	volume, file := f.volumeOf("disk"), f.file("disk")
	f.Expect(f.edit(volume, func() { volume.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })).To(Succeed())
	f.delete(dv)
	f.Eventually(read[corev1.PersistentVolume](f, volume.Name)).Should(inPhase(corev1.VolumeReleased))
	f.Consistently(func() string { return file }).Should(BeAnExistingFile())
}
