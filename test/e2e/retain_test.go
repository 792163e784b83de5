package e2e_test

import (
	"context"
	"encoding/json"
	"os/exec"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/volumes"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// berthVolumes runs `berth volumes` against a cluster, and returns all that it printed.
func berthVolumes(ctx context.Context, cluster *lab.Infra, args ...string) (string, error) {
	output, err := exec.CommandContext(ctx, lab.Binary(), append([]string{"volumes", "--kubeconfig", cluster.Kubeconfig}, args...)...).CombinedOutput()
	return string(output), err
}

// listedStates returns the state of each volume and snapshot that `berth volumes` finds through a namespace.
func listedStates(ctx context.Context, cluster *lab.Infra, namespace string) map[string]volumes.State {
	GinkgoHelper()
	var listed volumes.Inventory
	Expect(json.Unmarshal([]byte(must(berthVolumes(ctx, cluster, "-n", namespace, "-o", "json"))), &listed)).To(Succeed())
	states := map[string]volumes.State{}
	for _, entry := range append(listed.Volumes, listed.Snapshots...) {
		states[entry.Name] = entry.State
	}
	return states
}

// recordOn is for Eventually: it returns a function that reads the record on an infra volume.
func (u storageUser) recordOn(volume lab.Volume) func(context.Context) (*record.Tenancy, error) {
	return func(ctx context.Context) (*record.Tenancy, error) {
		dv, err := reread(u.Infra.Client, volume.DataVolume)(ctx)
		if err != nil {
			return nil, err
		}
		return record.ReadTenancy(dv)
	}
}

func (u storageUser) retainPV(ctx context.Context, volume lab.Volume) {
	GinkgoHelper()
	edit(ctx, u.Client, volume.PV, func(pv *corev1.PersistentVolume) {
		pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	})
}

func (u storageUser) expectPurged(ctx context.Context, volume lab.Volume) {
	GinkgoHelper()
	Expect(lookUp(u.Infra.Client, volume.DataVolume)(ctx)).To(beNotFound())
	Eventually(ctx, func() string { return volume.File }).ShouldNot(BeAnExistingFile())
}

var _ = Describe("Volumes that outlive claims and clusters", Label("retain"), Ordered, func() {
	// shop and neighbour share an infra namespace. remote's volumes are in the external infra cluster.
	var (
		shop, neighbour, remote            storageUser
		rebound, doomed, snapshotted, near lab.Volume
		retainedSnapshot                   string
	)

	BeforeAll(func(ctx context.Context) {
		users := map[*storageUser]*lab.Cluster{
			&shop:      hostedCluster(ctx, lab.ClusterSpec{Name: "shop", Namespace: "retain"}),
			&neighbour: hostedCluster(ctx, lab.ClusterSpec{Name: "neighbour", Namespace: "retain"}),
			&remote:    externalCluster(ctx, "retain-remote"),
		}
		Expect(must(users[&shop].AwaitTenant(ctx)).EnableSnapshots()).To(Succeed())
		for _, cluster := range users {
			Expect(cluster.AddMachine(ctx, cluster.Name+"-worker", on(storage.ZoneA))).To(Succeed())
			Expect(cluster.StartDriver(ctx)).To(Succeed())
		}
		for user, cluster := range users {
			must(cluster.AwaitMachines(ctx, 1, nil))
			Expect(cluster.AwaitDriver(ctx)).To(Succeed())
			*user = storageUserOf(ctx, cluster)
		}
		rebound, near = must(shop.AddVolume(ctx, "data", "", "")), must(neighbour.AddVolume(ctx, "data", "", ""))
		inscribe(rebound, "the shop's orders")
		inscribe(near, "the neighbour's")
	})

	DescribeTable("gives a new claim the bytes of a PV that was edited to Retain", func(ctx context.Context, heir string, free func(*corev1.PersistentVolume)) {
		before := rebound
		shop.retainPV(ctx, before)
		shop.remove(ctx, before.Pod, before.Claim)
		Eventually(ctx, reread(shop, before.PV)).Should(HaveField("Status.Phase", corev1.VolumeReleased))
		Eventually(ctx, listedStates).WithArguments(theLab.Management, "retain").Should(HaveKeyWithValue(before.DataVolume.Name, volumes.Released))

		edit(ctx, shop.Client, must(reread(shop, before.PV)(ctx)), free)
		available := And(HaveField("Status.Phase", corev1.VolumeAvailable), HaveField("Spec.StorageClassName", before.PV.Spec.StorageClassName))
		Eventually(ctx, reread(shop, before.PV)).Should(available)
		Consistently(ctx, reread(shop, before.PV), "1s").Should(available)
		Expect(reread(shop.Infra.Client, before.InfraClaim)(ctx)).To(And(HaveField("UID", before.InfraClaim.UID), HaveField("Status.Phase", corev1.ClaimBound)))

		rebound = must(shop.AddVolume(ctx, heir, "", ""))
		Expect(rebound.PV.UID).To(Equal(before.PV.UID))
		Expect(inscriptionOf(rebound)).To(Equal("the shop's orders"))
	},
		Entry("once only the UID of its claimRef is removed", "data", func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef.UID = "" }),
		Entry("once its claimRef is removed", "heir", func(pv *corev1.PersistentVolume) { pv.Spec.ClaimRef = nil }),
	)

	It("records the claim as data on the infra volume, and lists it", func(ctx context.Context) {
		edit(ctx, shop.Client, rebound.Claim, func(claim *corev1.PersistentVolumeClaim) { claim.Labels = map[string]string{"app": "shop"} })
		Eventually(ctx, shop.recordOn(rebound)).Should(And(
			HaveField("Cluster.Name", "shop"), HaveField("Policy", corev1.PersistentVolumeReclaimRetain),
			HaveField("Volume.Serial", rebound.PV.Spec.CSI.VolumeAttributes["serial"]), HaveField("Volume.FSType", "ext4"),
			HaveField("Claim.Name", "heir"), HaveField("Claim.Metadata.Labels", HaveKey("app")), HaveField("Claim.Metadata.Annotations", BeEmpty()),
		))
		for _, obj := range []client.Object{rebound.DataVolume, rebound.InfraClaim} {
			Expect(must(reread(shop.Infra.Client, obj)(ctx)).GetLabels()).NotTo(HaveKeyWithValue("app", "shop"))
		}
		Expect(berthVolumes(ctx, theLab.Management, "-n", "retain")).To(MatchRegexp(`retain/shop +default/heir +replicated +1Gi +- +Retain +in use +shop-worker\n`))
	})

	It("deletes only a cluster's Delete volumes and snapshots with it", func(ctx context.Context) {
		doomed, snapshotted = must(shop.AddVolume(ctx, "doomed", "", "")), must(shop.AddVolume(ctx, "snapshotted", "", ""))
		shop.add(ctx, lab.Snapshot("doomed", "doomed"), lab.Snapshot("retained", "snapshotted"))
		content := &snapshotv1.VolumeSnapshotContent{}
		for _, name := range []string{"doomed", "retained"} {
			snapshot := reread(shop, lab.Snapshot(name, ""))
			Eventually(ctx, snapshot).Should(HaveField("Status", HaveValue(HaveField("ReadyToUse", HaveValue(BeTrue())))))
			content.Name = *must(snapshot(ctx)).Status.BoundVolumeSnapshotContentName
		}
		content = must(reread(shop, content)(ctx))
		edit(ctx, shop.Client, content, func(c *snapshotv1.VolumeSnapshotContent) {
			c.Spec.DeletionPolicy = snapshotv1.VolumeSnapshotContentRetain
		})
		retainedSnapshot = *content.Status.SnapshotHandle

		Expect(shop.Cluster.Delete(ctx)).To(Succeed())
		Expect(listedStates(ctx, theLab.Management, "retain")).To(Equal(map[string]volumes.State{
			rebound.DataVolume.Name: volumes.Retained, snapshotted.DataVolume.Name: volumes.Retained, retainedSnapshot: volumes.Retained,
			near.DataVolume.Name: volumes.InUse,
		}))
		shop.expectPurged(ctx, doomed)
		Expect(inscriptionOf(rebound)).To(Equal("the shop's orders"))
	})

	It("gives a new cluster of the same name nothing", func(ctx context.Context) {
		Eventually(ctx, lookUp(management, &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: "retain", Name: "shop"}})).Should(beNotFound())
		Expect(management.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace("retain"), client.MatchingLabels{clusterv1.ClusterNameLabel: "shop"})).To(Succeed())
		before := must(shop.recordOn(rebound)(ctx))
		namesake := hostedCluster(ctx, lab.ClusterSpec{Name: "shop", Namespace: "retain"})
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: rebound.PV.Name}, Spec: *rebound.PV.Spec.DeepCopy()}
		pv.Spec.PersistentVolumeReclaimPolicy, pv.Spec.ClaimRef = corev1.PersistentVolumeReclaimDelete, nil
		Expect(namesake.StartDriver(ctx)).To(Succeed())
		Eventually(ctx, namesake.Bridge).Should(haveCondition(infrav1.VolumesRecordedCondition, metav1.ConditionTrue, infrav1.ReasonRecorded))
		storageUserOf(ctx, namesake).add(ctx, pv)

		Expect(namesake.Delete(ctx)).To(Succeed())
		Expect(shop.recordOn(rebound)(ctx)).To(Equal(before))
	})

	It("deletes retained volumes only by name", func(ctx context.Context) {
		remove := func(names ...string) (string, error) {
			return berthVolumes(ctx, theLab.Management, append([]string{"delete", "-n", "retain"}, names...)...)
		}
		output, err := remove(rebound.DataVolume.Name, near.DataVolume.Name)
		Expect(err).To(HaveOccurred())
		Expect(output).To(ContainSubstring("VM neighbour-worker lists it"))

		must(remove(snapshotted.DataVolume.Name, retainedSnapshot))
		shop.expectPurged(ctx, snapshotted)
		Expect(inscriptionOf(rebound)).To(Equal("the shop's orders"))
	})

	It("settles a cluster whose namespace is deleted while its tenant goes away", func(ctx context.Context) {
		unwanted, kept := must(remote.AddVolume(ctx, "unwanted", "", "")), must(remote.AddVolume(ctx, "kept", "", ""))
		inscribe(kept, "kept far away")
		remote.retainPV(ctx, kept)
		Expect(listedStates(ctx, theLab.Management, remote.Namespace)).To(HaveKeyWithValue(kept.DataVolume.Name, volumes.InUse))

		tenant, namespace := must(remote.Tenant(ctx)), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: remote.Namespace}}
		Expect(management.Delete(ctx, namespace)).To(Succeed())
		// Without a read of the tenant since the deletion began, the volume would be kept as an orphan.
		Eventually(ctx, remote.recordOn(unwanted)).Should(HaveField("ConfirmedFor", Not(BeZero())))
		tenant.Halt()
		Eventually(ctx, lookUp(management, namespace)).Should(beNotFound())

		remote.expectPurged(ctx, unwanted)
		Expect(listedStates(ctx, remote.Infra, remote.InfraNamespace)).To(Equal(map[string]volumes.State{kept.DataVolume.Name: volumes.Retained}))
		Expect(inscriptionOf(kept)).To(Equal("kept far away"))
	})

	It("deletes no data with only the bridge, nor on a record from before an outage", func(ctx context.Context) {
		bridge := must(neighbour.Bridge(ctx))
		Expect(management.Delete(ctx, bridge)).To(Succeed())
		Eventually(ctx, lookUp(management, bridge)).Should(beNotFound())
		Expect(inscriptionOf(near)).To(Equal("the neighbour's"))
		Expect(management.Create(ctx, &infrav1.StorageBridge{ObjectMeta: metav1.ObjectMeta{Namespace: bridge.Namespace, Name: bridge.Name}, Spec: bridge.Spec})).To(Succeed())
		Eventually(ctx, neighbour.Bridge).Should(haveCondition(infrav1.VolumesRecordedCondition, metav1.ConditionTrue, infrav1.ReasonRecorded))

		theLab.Berth.Kill()
		neighbour.retainPV(ctx, near)
		must(neighbour.Tenant(ctx)).Halt()
		Expect(theLab.Berth.Start(ctx)).To(Succeed())
		Expect(neighbour.Cluster.Delete(ctx)).To(Succeed())

		Expect(neighbour.recordOn(near)(ctx)).To(And(HaveField("Policy", corev1.PersistentVolumeReclaimDelete), HaveField("Kept", record.KeptAsUnknown)))
		Expect(listedStates(ctx, theLab.Management, "retain")).To(HaveKeyWithValue(near.DataVolume.Name, volumes.Orphaned))
		Expect(inscriptionOf(near)).To(Equal("the neighbour's"))
	})
})
