package e2e_test

import (
	"context"
	"os"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// diskOf opens what a guest would get of a claim. It is closed before the claim goes.
func (s *sandbox) diskOf(ctx context.Context, claim string) *os.File {
	GinkgoHelper()
	var path string
	Eventually(ctx, func() (err error) {
		path, err = theLab.Management.Platform.VolumeFile(ctx, s.key(claim))
		return err
	}).Should(Succeed())
	return must(os.OpenFile(path, os.O_RDWR, 0))
}

func (s *sandbox) diskSize(ctx context.Context, claim string) int64 {
	GinkgoHelper()
	disk := s.diskOf(ctx, claim)
	defer disk.Close()
	return must(disk.Stat()).Size()
}

// mark and markOf use the first bytes of a disk, and words of one length.
func (s *sandbox) mark(ctx context.Context, claim, word string) {
	GinkgoHelper()
	disk := s.diskOf(ctx, claim)
	defer disk.Close()
	Expect(disk.WriteString(word)).To(Equal(len("first")))
	Expect(disk.Sync()).To(Succeed())
}

func (s *sandbox) markOf(ctx context.Context, claim string) string {
	GinkgoHelper()
	disk, word := s.diskOf(ctx, claim), make([]byte, len("first"))
	defer disk.Close()
	Expect(disk.Read(word)).To(Equal(len(word)))
	return string(word)
}

// warnings is for Eventually: it returns a function that reads an object's warnings.
func (s *sandbox) warnings(name string) func(context.Context) ([]corev1.Event, error) {
	return func(ctx context.Context) ([]corev1.Event, error) {
		var events corev1.EventList
		err := management.List(ctx, &events, client.InNamespace(s.namespace), client.MatchingFields{"involvedObject.name": name, "type": "Warning"})
		return events.Items, err
	}
}

func warnOf(reason, words string) types.GomegaMatcher {
	return ContainElement(And(HaveField("Reason", reason), HaveField("Message", ContainSubstring(words))))
}

func (s *sandbox) limitStorage(ctx context.Context, limit string) *corev1.ResourceQuota {
	GinkgoHelper()
	quota := &corev1.ResourceQuota{ObjectMeta: named(s.namespace, "storage"), Spec: corev1.ResourceQuotaSpec{
		Hard: corev1.ResourceList{corev1.ResourceRequestsStorage: resource.MustParse(limit)},
	}}
	create(ctx, management, quota)
	Eventually(ctx, reread(management, quota)).Should(HaveField("Status.Used", Not(BeEmpty())))
	return quota
}

// claimUID waits for a DataVolume's claim, after which CDI names the others that it makes.
func (s *sandbox) claimUID(ctx context.Context, name string) string {
	GinkgoHelper()
	Eventually(ctx, s.claim(name)).Should(HaveField("UID", Not(BeEmpty())))
	return string(must(s.claim(name)(ctx)).UID)
}

func (s *sandbox) takeSnapshot(ctx context.Context, claim string) *snapshotv1.VolumeSnapshot {
	GinkgoHelper()
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: named(s.namespace, claim)}
	snapshot.Spec.Source.PersistentVolumeClaimName = &claim
	create(ctx, management, snapshot)
	Eventually(ctx, reread(management, snapshot)).Should(HaveField("Status", HaveValue(HaveField("ReadyToUse", HaveValue(BeTrue())))))
	return must(reread(management, snapshot)(ctx))
}

// restored, copied and cloned give a blank DataVolume a source. CDI fills the first two, and the storage driver the third.
func restored(dv *cdiv1.DataVolume, snapshot string) *cdiv1.DataVolume {
	dv.Spec.Source = &cdiv1.DataVolumeSource{Snapshot: &cdiv1.DataVolumeSourceSnapshot{Namespace: dv.Namespace, Name: snapshot}}
	return dv
}

func copied(dv *cdiv1.DataVolume, claim string) *cdiv1.DataVolume {
	dv.Spec.Source = &cdiv1.DataVolumeSource{PVC: &cdiv1.DataVolumeSourcePVC{Namespace: dv.Namespace, Name: claim}}
	return dv
}

func cloned(dv *cdiv1.DataVolume, claim string) *cdiv1.DataVolume {
	dv.Spec.Source, dv.Spec.Storage.DataSourceRef = nil, &corev1.TypedObjectReference{Kind: "PersistentVolumeClaim", Name: claim}
	return dv
}

func haveModes(access corev1.PersistentVolumeAccessMode, volume corev1.PersistentVolumeMode) types.GomegaMatcher {
	return And(HaveField("AccessModes", ConsistOf(access)), HaveField("VolumeMode", HaveValue(Equal(volume))))
}

var _ = Describe("CDI", Label("contract"), func() {
	const mebibyte = 1 << 20
	var s *sandbox
	BeforeEach(func(ctx context.Context) { s = newSandbox(ctx) })

	It("gives a claim the first modes of its class's profile, and says that the class has a CSI driver", func(ctx context.Context) {
		for class, modes := range map[string]types.GomegaMatcher{
			storage.Replicated:       haveModes(corev1.ReadWriteMany, corev1.PersistentVolumeBlock),
			storage.SingleWriter:     haveModes(corev1.ReadWriteOnce, corev1.PersistentVolumeFilesystem),
			storage.SharedFilesystem: haveModes(corev1.ReadWriteMany, corev1.PersistentVolumeFilesystem),
		} {
			create(ctx, management, s.blank(class, class, "400Mi"))
			Eventually(ctx, s.claim(class)).Should(And(
				HaveField("Spec", modes), HaveField("Annotations", HaveKeyWithValue("cdi.kubevirt.io/storage.usePopulator", "true"))), class)
			Expect(must(fetch[cdiv1.StorageProfile](s, class)(ctx)).Status.ClaimPropertySets[0]).To(modes, class)
		}
	})

	It("leaves a late-binding volume unbound until a VM gets it", func(ctx context.Context) {
		older := s.blank("older", storage.ZoneA, "64Mi")
		older.Annotations = map[string]string{"cdi.kubevirt.io/storage.usePopulator": "false"}
		create(ctx, management, older)
		create(ctx, management, s.blank("late", storage.ZoneA, "64Mi"))
		Eventually(ctx, s.dataVolume("older")).Should(HaveField("Status.Phase", cdiv1.WaitForFirstConsumer))
		Eventually(ctx, s.dataVolume("late")).Should(HaveField("Status.Phase", cdiv1.PendingPopulation))
		s.boot(ctx, s.smallVM("vm"))
		Expect(s.claim("late")(ctx)).To(HaveField("Status.Phase", corev1.ClaimPending))

		s.plug(ctx, "late")
		Eventually(ctx, s.dataVolume("late")).Should(And(HaveField("Status.Phase", cdiv1.Succeeded), report(cdiv1.DataVolumeBound, corev1.ConditionTrue)))
	})

	It("needs a prime claim for a blank volume, and tells only in an Event that a quota refuses it", func(ctx context.Context) {
		quota := s.limitStorage(ctx, "96Mi")
		create(ctx, management, s.blank("data", storage.Replicated, "64Mi"))
		prime := "prime-" + s.claimUID(ctx, "data")
		Eventually(ctx, s.warnings("data")).Should(warnOf("ErrCreatingPVCPrime", `persistentvolumeclaims "`+prime+`" is forbidden: exceeded quota`))
		Expect(s.dataVolume("data")(ctx)).NotTo(HaveField("Status.Conditions", ContainElement(HaveField("Message", ContainSubstring("quota")))))

		Expect(management.Delete(ctx, quota)).To(Succeed())
		Eventually(ctx, s.dataVolume("data")).Should(HaveField("Status.Phase", cdiv1.Succeeded))
		Eventually(ctx, lookUp(management, &corev1.PersistentVolumeClaim{ObjectMeta: named(s.namespace, prime)})).Should(beNotFound())
	})

	It("has a backend's failure reported on the prime claim", func(ctx context.Context) {
		DeferCleanup(theLab.Management.Platform.FailProvisioning(storage.MultiZoneImmediate, "the pool is full"))
		create(ctx, management, s.blank("data", storage.MultiZoneImmediate, "64Mi"))
		Eventually(ctx, s.warnings("prime-"+s.claimUID(ctx, "data"))).Should(warnOf("ProvisioningFailed", "the pool is full"))
	})

	It("makes a disk image smaller than was asked for, and KubeVirt grows it short of the claim, both within Berth's margin", func(ctx context.Context) {
		// The margin is 8% and 128 MiB of the filesystem.
		least := func(filesystem float64) float64 { return filesystem*0.92 - 128*mebibyte }
		s.provision(ctx, s.blank("data", storage.SharedFilesystem, "500Mi"))
		Expect(s.diskSize(ctx, "data")).To(And(BeNumerically("<", 500*mebibyte), BeNumerically(">=", least(500*mebibyte))))

		s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "data")
		edit(ctx, management, must(s.claim("data")(ctx)), func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("1000Mi")
		})
		Eventually(ctx, s.diskSize).WithArguments("data").Should(BeNumerically(">=", 0.94*least(1000*mebibyte)))
		Expect(s.diskSize(ctx, "data")).To(BeNumerically("<", 940*mebibyte))
	})

	It("leaves a restored disk image at its source's size, until a VM gets it, for which KubeVirt needs no gate", func(ctx context.Context) {
		useGates(ctx, virt.HotplugVolumes)
		s.provision(ctx, s.blank("source", storage.SingleWriter, "400Mi"))
		s.provision(ctx, restored(s.blank("larger", storage.SingleWriter, "900Mi"), s.takeSnapshot(ctx, "source").Name))
		Expect(s.diskSize(ctx, "larger")).To(Equal(s.diskSize(ctx, "source")))
		s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "larger")
		Eventually(ctx, s.diskSize).WithArguments("larger").Should(BeNumerically(">", 650*mebibyte))
	})

	It("restores and copies within a backend and across backends", func(ctx context.Context) {
		s.provision(ctx, s.blank("source", storage.Replicated, "64Mi"))
		s.mark(ctx, "source", "first")
		snapshot := s.takeSnapshot(ctx, "source")
		Expect(snapshot.Status.RestoreSize.Value()).To(BeEquivalentTo(64 * mebibyte))
		s.mark(ctx, "source", "later")

		s.provision(ctx,
			restored(s.blank("restored", storage.Replicated, "64Mi"), snapshot.Name),
			restored(s.blank("restored-across", storage.SharedFilesystem, "400Mi"), snapshot.Name),
			copied(s.blank("copied-across", storage.SharedFilesystem, "400Mi"), "source"))
		Expect(s.markOf(ctx, "restored")).To(Equal("first"))
		Expect(s.markOf(ctx, "restored-across")).To(Equal("first"))
		Expect(s.markOf(ctx, "copied-across")).To(Equal("later"))
	})

	It("copies no source that a VM has, while its storage driver clones it", func(ctx context.Context) {
		s.provision(ctx, s.blank("source", storage.Replicated, "64Mi"))
		s.mark(ctx, "source", "first")
		s.boot(ctx, s.smallVM("vm"))
		s.plug(ctx, "source")
		create(ctx, management, copied(s.blank("copy", storage.SharedFilesystem, "400Mi"), "source"))
		s.provision(ctx, cloned(s.blank("clone", storage.Replicated, "64Mi"), "source"))
		Expect(s.markOf(ctx, "clone")).To(Equal("first"))
		Eventually(ctx, s.warnings("copy")).Should(warnOf("CloneSourceInUse", "source"))
		Expect(s.dataVolume("copy")(ctx)).NotTo(HaveField("Status.Phase", cdiv1.Succeeded))

		s.unplug(ctx, "source")
		Eventually(ctx, s.dataVolume("copy")).Should(HaveField("Status.Phase", cdiv1.Succeeded))
	})

	It("calls a DataVolume with a dataSourceRef Succeeded, although another backend never makes its volume", func(ctx context.Context) {
		s.provision(ctx, s.blank("source", storage.Replicated, "64Mi"))
		s.provision(ctx, cloned(s.blank("clone", storage.MultiZoneImmediate, "64Mi"), "source"))
		Eventually(ctx, s.warnings("clone")).Should(warnOf("ProvisioningFailed", storage.LINSTOR))
		Expect(s.dataVolume("clone")(ctx)).To(report(cdiv1.DataVolumeBound, corev1.ConditionFalse))
		Expect(s.claim("clone")(ctx)).To(HaveField("Status.Phase", corev1.ClaimPending))
	})
})
