package node_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

func TestAPodMovesToTheOtherNodeAndReadsTheSameBytes(t *testing.T) {
	for fsType, bus := range map[string]string{"ext4": "scsi", "xfs": "virtio"} {
		t.Run(fsType+" on "+bus, func(t *testing.T) {
			w := newWorkspace(t)
			w.provision(fsType, bus)
			writer := w.pod(w.zonal).start()
			w.Expect(writer.must("grep ' /data ' /proc/mounts")).To(MatchRegexp(`^/dev/%cd\w+ /data %s rw`, bus[0], fsType))
			written := writer.must("head -c 4000000 /dev/urandom | tee /data/file | sha256sum")
			writer.remove()

			reader := w.pod(w.zoneless).start()
			w.Expect(reader.must("sha256sum </data/file")).To(Equal(written))

			file, err := w.infraFile()
			w.Expect(err).NotTo(HaveOccurred())
			reader.remove()
			w.Expect(w.tenant.Client.Delete(w.ctx, w.claim)).To(Succeed())
			w.Eventually(file).ShouldNot(BeAnExistingFile())
		})
	}
}

func TestANewClaimOnARetainedVolumeReadsTheSameBytes(t *testing.T) {
	w := newWorkspace(t)
	w.provision("ext4", "scsi")
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: w.claim.Spec.VolumeName}}
	patch := func(text string) {
		w.Expect(w.tenant.Client.Patch(w.ctx, pv, client.RawPatch(types.MergePatchType, []byte(text)))).To(Succeed())
	}
	patch(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	writer := w.pod(w.zonal).start()
	written := writer.must("head -c 4000000 /dev/urandom | tee /data/file | sha256sum")
	writer.remove()

	w.Expect(w.tenant.Client.Delete(w.ctx, w.claim)).To(Succeed())
	w.Eventually(live(w, pv)).Should(HaveField("Status.Phase", corev1.VolumeReleased))
	patch(`{"spec":{"claimRef":null}}`)
	w.Eventually(live(w, pv)).Should(HaveField("Status.Phase", corev1.VolumeAvailable))

	w.claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: "heir"}, Spec: w.claim.Spec}
	w.claim.Spec.VolumeName = ""
	w.Expect(lab.Create(w.life, w.tenant.Client, w.claim)).To(Succeed())
	w.Eventually(live(w, w.claim)).Should(And(HaveField("Status.Phase", corev1.ClaimBound), HaveField("Spec.VolumeName", pv.Name)))
	w.Expect(w.pod(w.zoneless).start().must("sha256sum </data/file")).To(Equal(written))
}

func TestARawVolumeMovesWithItsBytesAndAReaderCannotChangeThem(t *testing.T) {
	w := newWorkspace(t)
	w.provision("raw", "scsi")
	writer := w.pod(w.zonal).start()
	writer.must("dd if=/dev/urandom of=/data bs=1M count=4 conv=fsync")
	written := writer.must("head -c 4194304 /data | sha256sum")
	writer.remove()

	reader := w.pod(w.zoneless).readOnly().start()
	w.Expect(reader.sh("echo no >/data")).Error().To(MatchError(ContainSubstring("not permitted")))
	w.Expect(reader.must("head -c 4194304 /data | sha256sum")).To(Equal(written))
}

func TestAReadOnlyPodSeesWhatANonRootPodWritesThroughItsFSGroup(t *testing.T) {
	w := newWorkspace(t)
	w.provision("ext4", "scsi")
	writer := w.pod(w.zonal)
	writer.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(1000)), FSGroup: new(int64(2000))}
	w.Expect(writer.start().must("echo hello >/data/file; stat -c %u:%g /data/file")).To(Equal("1000:2000"))

	reader := w.pod(w.zonal).readOnly().start()
	w.Expect(reader.must("cat /data/file")).To(Equal("hello"))
	w.Expect(reader.sh("touch /data/other")).Error().To(MatchError(ContainSubstring("Read-only file system")))
	// kubelet makes the container's mount read-only too, so only the node's shows what the plugin did.
	w.Expect(w.zonal.Run(w.ctx, "findmnt", "-no", "VFS-OPTIONS", reader.hostPath())).To(HavePrefix("ro,"))
}

func TestAVolumeGrowsUnderARunningPod(t *testing.T) {
	for _, fsType := range []string{"xfs", "ext4", "raw"} {
		t.Run(fsType, func(t *testing.T) {
			if fsType == "ext4" {
				skipUnlessExt4GrowsOnline(t)
			}
			w := newWorkspace(t)
			w.provision(fsType, "scsi")
			pod := w.pod(w.zoneless).start()
			w.Expect(pod.size()).To(BeNumerically("<=", diskSize))

			patch := client.MergeFrom(w.claim.DeepCopy())
			w.claim.Spec.Resources.Requests = bytesOf(3 * diskSize)
			w.Expect(w.tenant.Client.Patch(w.ctx, w.claim, patch)).To(Succeed())

			w.Eventually(live(w, w.claim)).Should(WithTransform(capacity, BeEquivalentTo(3*diskSize)))
			w.Eventually(pod.size).Should(BeNumerically(">", 2*diskSize))
		})
	}
}

// The version and the gate are the whole cluster's, but only this test has a disk image for them to matter to.
func TestAnExpansionThatKubeVirtDoesNotFinishLocksNoPodOut(t *testing.T) {
	w := newWorkspace(t)
	older := client.RawPatch(types.MergePatchType, []byte(`{"status":{"observedKubeVirtVersion":"v1.7.4"}}`))
	w.Expect(w.infra.Client.Patch(w.ctx, &kubevirtv1.KubeVirt{ObjectMeta: metav1.ObjectMeta{Namespace: virt.Namespace, Name: virt.Name}}, older)).To(Succeed())
	w.Expect(w.simulator.SetFeatureGates(w.ctx, virt.HotplugVolumes)).To(Succeed())
	w.provisionOn(storage.SharedFilesystem, "xfs", "scsi")
	first := w.pod(w.zonal).start()
	first.must("echo kept >/data/file")
	first.remove()
	patch := client.MergeFrom(w.claim.DeepCopy())
	w.claim.Spec.Resources.Requests = bytesOf(3 * diskSize)
	w.Expect(w.tenant.Client.Patch(w.ctx, w.claim, patch)).To(Succeed())
	w.Eventually(live(w, w.claim)).Should(HaveField("Status.Conditions",
		ContainElement(HaveField("Type", corev1.PersistentVolumeClaimFileSystemResizePending))))

	second := w.pod(w.zonal).start()
	w.Expect(second.must("cat /data/file")).To(Equal("kept"))
	w.Expect(w.events()).To(ContainSubstring("ExpandDisks"))
	w.Expect(live(w, w.claim)()).To(WithTransform(capacity, BeEquivalentTo(diskSize)))

	w.Expect(w.simulator.ResetFeatureGates(w.ctx)).To(Succeed())
	second.remove()
	third := w.pod(w.zonal).start()
	w.Eventually(live(w, w.claim)).Should(WithTransform(capacity, BeEquivalentTo(3*diskSize)))
	w.Expect(third.size()).To(BeNumerically(">", 2*diskSize))
}

func TestAPodIsToldOfAForeignSignatureAndTheDiskIsLeftUntouched(t *testing.T) {
	w := newWorkspace(t)
	w.provision("ext4", "scsi")
	var file string
	w.Eventually(func() (err error) { file, err = w.infraFile(); return err }).Should(Succeed())
	w.Expect(exec.CommandContext(w.ctx, "mkswap", file).Run()).To(Succeed())
	before, err := checksum(file)
	w.Expect(err).NotTo(HaveOccurred())

	pod := w.pod(w.zonal)
	pod.submit()
	w.Eventually(w.events).Should(MatchRegexp("left untouched: .*TYPE=swap"))
	pod.remove()
	w.Expect(checksum(file)).To(Equal(before))
}

func TestAVolumeMountedAsKubevirtCSIDoesItServesNewPodsAndMoves(t *testing.T) {
	w := newWorkspace(t)
	w.provision("ext4", "scsi")
	old := w.pod(w.zonal).start()
	old.must("echo old data >/data/file")
	onNode := func(command ...string) string {
		output, err := w.zonal.Run(w.ctx, command...)
		w.Expect(err).NotTo(HaveOccurred())
		return output
	}
	// kubelet takes the volume for staged, while only the pod's path is mounted, straight from the device.
	device := onNode("findmnt", "-no", "SOURCE", old.hostPath())
	paths := strings.Fields(onNode("findmnt", "-nlo", "TARGET", "--source", device))
	w.Expect(paths).To(ConsistOf(HaveSuffix("/globalmount"), old.hostPath()))
	onNode("umount", paths[0], paths[1])
	onNode("mount", "-t", "ext4", device, old.hostPath())
	w.Expect(os.ReadDir(w.zonal.Path(paths[0]))).To(BeEmpty())
	w.replacePlugin(w.zonal)

	beside := w.pod(w.zonal).start()
	w.Expect(beside.must("echo new data >>/data/file; cat /data/file")).To(Equal("old data\nnew data"))
	old.remove()
	beside.remove()

	w.Expect(w.pod(w.zoneless).start().must("cat /data/file")).To(Equal("old data\nnew data"))
}
