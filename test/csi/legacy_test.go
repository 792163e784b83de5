package csi_test

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/uuid"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

func takingOver(f *tenant) {
	f.options.LegacyLabels = map[string]string{"csi-driver/cluster": "prod", "site": "east"}
}

// legacyVolume makes a volume as kubevirt-csi does, and returns what its PersistentVolume holds.
func (f *tenant) legacyVolume() *csi.Volume {
	dv := f.blank("pvc-"+string(uuid.NewUUID()), f.options.LegacyLabels)
	dv.Annotations = map[string]string{"cdi.kubevirt.io/storage.deleteAfterCompletion": "false"}
	f.add(dv)
	f.Eventually(func() cdiv1.DataVolumePhase { return get(f, dv.Name, &cdiv1.DataVolume{}).Status.Phase }).Should(Equal(cdiv1.Succeeded))
	return &csi.Volume{VolumeId: dv.Name, VolumeContext: map[string]string{driver.BusKey: "scsi", driver.SerialKey: string(dv.UID)}}
}

func legacyAttachment(volume *csi.Volume) *kubevirtv1.AddVolumeOptions {
	return &kubevirtv1.AddVolumeOptions{
		Name: volume.VolumeId,
		Disk: &kubevirtv1.Disk{
			Serial:     volume.VolumeContext[driver.SerialKey],
			DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusSCSI}},
		},
		VolumeSource: &kubevirtv1.HotplugVolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: volume.VolumeId}},
	}
}

func TestAVolumeThatKubevirtCSIMadeAndAttachedKeepsWorking(t *testing.T) {
	f := parallel(t, takingOver)
	f.boot("first", byCAPK)
	f.boot("second", byCAPK)
	volume := f.legacyVolume()
	f.write(volume, "first")
	f.Expect(f.vms().AddVolume(f.ctx, "first", legacyAttachment(volume))).To(Succeed())
	f.Eventually(f.published).Should(HaveKeyWithValue(volume.VolumeId, ConsistOf(f.namespace+"/first")))

	// kubevirt-csi put the Cluster's namespace in node IDs, and ignored the read-only flag.
	again := f.publication(volume, "first", filesystem)
	again.NodeId, again.Readonly = f.options.ClusterNamespace+"/first", true
	f.Expect(f.ControllerPublishVolume(f.ctx, again)).Error().NotTo(HaveOccurred())
	f.Expect(f.expand(volume, 2*gibibyte)).To(BeEquivalentTo(2 * gibibyte))
	f.Expect(f.unpublish(volume, "first")).To(Succeed())

	// After a restore from backup, the PersistentVolume's serial is not the DataVolume's UID.
	volume.VolumeContext[driver.SerialKey] = string(uuid.NewUUID())
	f.Expect(f.publish(volume, "second")).To(Succeed())
	f.Expect(f.disks("second")).To(ContainElement(HaveField("Serial", volume.VolumeContext[driver.SerialKey])))
	f.Expect(f.read(volume)).To(Equal("first"))
	f.Expect(f.unpublish(volume, "second")).To(Succeed())
	f.Expect(f.delete(volume)).To(Succeed())
	f.Expect(f.exists(volume.VolumeId, &cdiv1.DataVolume{})).To(BeFalse())
}

func TestAnAttachmentToTheVMIAloneIsDetachedOrMadeToLast(t *testing.T) {
	f := parallel(t, takingOver)
	f.boot("worker", byCAPK)
	going, staying := f.legacyVolume(), f.legacyVolume()
	for _, volume := range []*csi.Volume{going, staying} {
		f.Eventually(func() error {
			return clientset.KubevirtV1().VirtualMachineInstances(f.namespace).AddVolume(f.ctx, "worker", legacyAttachment(volume))
		}).Should(Succeed())
		f.Eventually(f.mentions).WithArguments("worker", volume).Should(ConsistOf("instance", "Ready"))
	}
	f.Expect(f.unpublish(going, "worker")).To(Succeed())
	f.Expect(f.mentions("worker", going)).To(BeEmpty())
	f.Expect(f.publish(staying, "worker")).To(Succeed())
	f.Eventually(f.mentions).WithArguments("worker", staying).Should(beAttached())
}

func TestASnapshotThatKubevirtCSITookIsRestoredAndDeleted(t *testing.T) {
	f := parallel(t, takingOver)
	volume := f.legacyVolume()
	f.write(volume, "first")
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: f.meta("snapshot-" + string(uuid.NewUUID()))}
	snapshot.Labels, snapshot.Spec.Source.PersistentVolumeClaimName = f.options.LegacyLabels, &volume.VolumeId
	f.add(snapshot)
	f.Expect(f.read(f.create(storage.Replicated, restoreOf(snapshot.Name)))).To(Equal("first"))
	f.Expect(f.deleteSnapshot(snapshot.Name)).To(Succeed())
	f.Eventually(f.infraSnapshots).Should(BeEmpty())
}

func TestTakingOverNeedsEveryLabelAndThePrefixAndFinishesWhatWasBegun(t *testing.T) {
	f := parallel(t, takingOver)
	f.add(f.blank("pvc-one-label", map[string]string{"csi-driver/cluster": "prod"}), f.blank("no-prefix", f.options.LegacyLabels))
	begun := f.legacyVolume()
	f.Expect(f.create(storage.Replicated, named(begun.VolumeId)).VolumeId).To(Equal(begun.VolumeId))
	f.Expect(f.published()).To(And(HaveLen(1), HaveKey(begun.VolumeId)))
	f.Expect(get(f, f.create("").VolumeId, &cdiv1.DataVolume{}).Labels).To(HaveKeyWithValue("site", "east"))
}
