package e2e_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"path/filepath"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// metricsOf returns a function that reads the metrics of each copy of a CSI controller, by Pod, once that copy is ready.
func metricsOf(cluster *lab.Cluster) func(context.Context) (map[string]string, error) {
	return func(ctx context.Context) (map[string]string, error) {
		pods, err := cluster.DriverPods(ctx)
		metrics := map[string]string{}
		for _, pod := range pods {
			// A Pod is listed as soon as its processes exist, which is before they listen.
			if err := pod.Local.AwaitReady(ctx); err != nil {
				return nil, err
			}
			url := "http://" + pod.Local.Address(intstr.FromString("http")).String() + controller.MetricsPath
			response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil)))
			if err != nil {
				return nil, err
			}
			text, err := io.ReadAll(response.Body)
			response.Body.Close()
			if err != nil {
				return nil, err
			}
			metrics[pod.Name] = string(text)
		}
		return metrics, err
	}
}

var _ = Describe("The CSI bridge with the real sidecars", Label("csi"), Ordered, ContinueOnFailure, func() {
	var (
		user  storageUser
		first lab.DriverPod
	)

	// configure changes the bridge, and waits until the controller's policy file shows it.
	configure := func(ctx context.Context, shown types.GomegaMatcher, change func(*infrav1.StorageBridgeSpec)) {
		GinkgoHelper()
		edit(ctx, management, must(user.Bridge(ctx)), func(bridge *infrav1.StorageBridge) { change(&bridge.Spec) })
		Eventually(ctx, os.ReadFile).WithArguments(filepath.Join(first.Local.VolumePath("config"), deploy.ConfigKey)).Should(shown)
	}

	BeforeAll(func(ctx context.Context) {
		cluster := hostedCluster(ctx, lab.ClusterSpec{Name: "csi"})
		Expect(must(cluster.AwaitTenant(ctx)).EnableSnapshots()).To(Succeed())
		for name, class := range map[string]string{"a-1": storage.ZoneA, "b-1": storage.ZoneB, "b-2": storage.ZoneB} {
			Expect(cluster.AddMachine(ctx, name, on(class))).To(Succeed())
		}
		Eventually(ctx, cluster.Bridge).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonImageNotSet))
		Expect(cluster.StartDriver(ctx)).To(Succeed())
		must(cluster.AwaitMachines(ctx, 3, nil))
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		user, first = storageUserOf(ctx, cluster), must(cluster.DriverPods(ctx))[0]
	})

	It("is Ready, with every worker registered as its VM in its zone", func(ctx context.Context) {
		Expect(first.Status.ContainerStatuses).To(And(HaveLen(5), HaveEach(HaveField("Ready", true))))
		Eventually(ctx, reread(user, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "b-1"}})).Should(HaveField("Spec.Drivers", ConsistOf(And(
			HaveField("NodeID", user.InfraNamespace+"/b-1"),
			HaveField("TopologyKeys", ConsistOf(driver.TopologyKey, regionKey, zoneKey)),
		))))
		Eventually(ctx, user.Bridge).Should(haveCondition(infrav1.SnapshotClassesPropagatedCondition, metav1.ConditionTrue, infrav1.ReasonPropagated))
	})

	It("attaches, snapshots, restores, clones, expands and deletes, and leaves nothing", func(ctx context.Context) {
		source := must(user.AddVolume(ctx, "source", "", "a-1"))
		Expect(source.InfraClaim.Spec.StorageClassName).To(HaveValue(Equal(storage.Replicated)))
		Expect(source.PV.Spec.NodeAffinity).To(BeNil())
		Expect(user.hotplugged("a-1")(ctx)).To(ConsistOf(source.DataVolume.Name))
		Expect(source.InfraClaim.Spec.AccessModes).To(ConsistOf(corev1.ReadWriteMany), "so that the worker can migrate")

		By("taking a snapshot")
		inscribe(source, "before the snapshot")
		snapshot := lab.Snapshot("snapshot", "source")
		user.add(ctx, snapshot)
		Eventually(ctx, reread(user, snapshot)).Should(HaveField("Status", HaveValue(HaveField("ReadyToUse", HaveValue(BeTrue())))))
		inscribe(source, "after the snapshot")

		By("restoring and cloning")
		restore, clone := lab.Claim("restored", ""), lab.Claim("cloned", "")
		restore.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: snapshot.Name}
		clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "source"}
		user.add(ctx, restore, clone, lab.Pod("restored", "b-1"), lab.Pod("cloned", "b-2"))
		restored, cloned := must(user.AwaitVolume(ctx, "restored")), must(user.AwaitVolume(ctx, "cloned"))
		Expect(inscriptionOf(restored)).To(Equal("before the snapshot"))
		Expect(inscriptionOf(cloned)).To(Equal("after the snapshot"))

		By("expanding")
		user.grow(ctx, source, "3Gi")
		Expect(reread(user.Infra.Client, source.InfraClaim)(ctx)).To(haveCapacity("3Gi"))

		By("deleting")
		user.remove(ctx, snapshot, source.Pod, restored.Pod, cloned.Pod, source.Claim, restored.Claim, cloned.Claim)
		for _, volume := range []lab.Volume{source, restored, cloned} {
			user.expectGone(ctx, volume)
		}
		Eventually(ctx, func(ctx context.Context) ([]snapshotv1.VolumeSnapshot, error) {
			list := &snapshotv1.VolumeSnapshotList{}
			err := user.Infra.Client.List(ctx, list, client.InNamespace(user.InfraNamespace))
			return list.Items, err
		}).Should(BeEmpty())
	})

	It("puts a late-binding volume in the selected worker's zone, and reschedules its Pod only there", func(ctx context.Context) {
		volume := must(user.AddVolume(ctx, "zonal", storage.MultiZone, "b-1"))
		Expect(affinityOf(volume.PV, zoneKey)).To(ConsistOf(hosts.ZoneB))
		Expect(affinityOf(volume.InfraPV, zoneKey)).To(ConsistOf(hosts.ZoneB))

		cordon := func(name string, cordoned bool) {
			edit(ctx, user.Client, must(user.Machine(ctx, name)).Node, func(node *corev1.Node) { node.Spec.Unschedulable = cordoned })
		}
		cordon("b-1", true)
		cordon("b-2", true)
		user.replacePod(ctx, "zonal", "")
		user.expectWarning(ctx, "zonal", "1 node(s) didn't match PersistentVolume's node affinity")

		cordon("b-2", false)
		Expect(must(user.AwaitVolume(ctx, "zonal")).Pod.Spec.NodeName).To(Equal("b-2"))
		Expect(user.hotplugged("b-2")(ctx)).To(ContainElement(volume.DataVolume.Name))
		Expect(user.hotplugged("b-1")(ctx)).NotTo(ContainElement(volume.DataVolume.Name))
		cordon("b-1", false)
	})

	It("narrows a volume of a tenant's own class to what its first attachment tells", func(ctx context.Context) {
		unknown := storage.CephClass("unlisted-zones", storagev1.VolumeBindingWaitForFirstConsumer, hosts.Zones()...)
		unknown.AllowedTopologies = nil
		configure(ctx, ContainSubstring(unknown.Name), func(spec *infrav1.StorageBridgeSpec) {
			spec.Overrides = []infrav1.ClassOverride{{InfraClass: infrav1.ClassName(unknown.Name), Reach: infrav1.ReachUnknown}}
		})
		create(ctx, user.Infra.Client, unknown)
		user.add(ctx, ownClass("own-local", storage.NodeLocal), ownClass("own-unknown", unknown.Name))

		local := must(user.AddVolume(ctx, "local", "own-local", "b-1"))
		Expect(affinityOf(local.PV, corev1.LabelHostname)).To(ConsistOf("b-1"))
		user.replacePod(ctx, "local", "b-2")
		user.expectWarning(ctx, "local", "didn't match PersistentVolume's node affinity")

		zonal := must(user.AddVolume(ctx, "unknown", "own-unknown", "b-2"))
		Expect(affinityOf(zonal.PV, zoneKey)).To(And(ConsistOf(hosts.ZoneB), Equal(affinityOf(zonal.InfraPV, zoneKey))))
	})

	It("shows an infra failure on the tenant's claim, and goes on once it is mended", func(ctx context.Context) {
		mend := user.Infra.Platform.FailProvisioning(storage.SingleWriter, "no replica could be scheduled")
		DeferCleanup(mend)
		user.add(ctx, lab.Claim("failing", storage.SingleWriter), lab.Pod("failing", "a-1"))
		Eventually(ctx, user.Warnings).WithArguments("failing").Should(ContainElement(MatchRegexp("^PersistentVolumeClaim: .*no replica could be scheduled")))
		Expect(user.Volume(ctx, "failing")).To(HaveField("Claim.Status.Phase", corev1.ClaimPending))

		mend()
		Expect(user.AwaitVolume(ctx, "failing")).To(HaveField("InfraClaim.Status.Phase", corev1.ClaimBound))
	})

	It("follows enforcement without a restart", func(ctx context.Context) {
		configure(ctx, ContainSubstring("propagatedOnly"), func(spec *infrav1.StorageBridgeSpec) {
			spec.Enforcement, spec.Exclude = infrav1.EnforcementPropagated, []infrav1.ClassPattern{storage.SharedFilesystem}
		})
		user.add(ctx, ownClass("own-withheld", storage.NodeLocal), lab.Claim("withheld", "own-withheld"))
		user.add(ctx, ownClass("own-nfs", storage.SharedFilesystem), lab.Claim("refused", "own-nfs"))
		user.expectWarning(ctx, "withheld", `infra class "local" is not propagated`)
		user.expectWarning(ctx, "refused", "spec.exclude matches it")
		user.remove(ctx, lab.Claim("withheld", "own-withheld"))

		configure(ctx, Not(ContainSubstring("propagatedOnly")), func(spec *infrav1.StorageBridgeSpec) {
			spec.Enforcement, spec.Exclude = infrav1.EnforcementAllowAll, nil
		})
		Expect(user.AddVolume(ctx, "allowed", "own-nfs", "a-1")).To(HaveField("InfraClaim.Spec.StorageClassName", HaveValue(Equal(storage.SharedFilesystem))))
		Expect(user.DriverPods(ctx)).To(ConsistOf(And(
			HaveField("UID", first.UID), HaveField("Status.ContainerStatuses", HaveEach(HaveField("RestartCount", BeZero()))))))
	})

	It("acts through one of two copies of the controller, and through the other when that one goes", func(ctx context.Context) {
		// As after a move to another management cluster, where the old Deployment still runs.
		original := must(reread(management, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: user.Namespace, Name: "csi-berth-csi"}})(ctx))
		second := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: user.Namespace, Name: "second"}, Spec: *original.Spec.DeepCopy()}
		second.Spec.Selector.MatchLabels["app.kubernetes.io/name"], second.Spec.Template.Labels["app.kubernetes.io/name"] = "second", "second"
		create(ctx, management, second)
		Eventually(ctx, reread(management, second)).Should(HaveField("Status.AvailableReplicas", BeEquivalentTo(1)))

		standby := And(ContainSubstring("\nberth_csi_leader 0\n"), Not(ContainSubstring("Volume")))
		must(user.AddVolume(ctx, "one-copy", "", "b-1"))
		Expect(metricsOf(user.Cluster)(ctx)).To(And(
			HaveKeyWithValue(first.Name, ContainSubstring("\nberth_csi_leader 1\n")), HaveKeyWithValue(HavePrefix("second-"), standby)))

		By("taking the first copy away, and keeping the bridge from replacing it")
		quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: user.Namespace, Name: "no-replicasets"}, Spec: corev1.ResourceQuotaSpec{
			Hard: corev1.ResourceList{"count/replicasets.apps": resource.MustParse("0")},
		}}
		create(ctx, management, quota)
		Eventually(ctx, reread(management, quota)).Should(HaveField("Status.Hard", Not(BeEmpty())))
		Expect(management.Delete(ctx, original)).To(Succeed())
		Eventually(ctx, user.Bridge).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonRolloutFailed, "quota"))
		Eventually(ctx, metricsOf(user.Cluster)).Should(ConsistOf(ContainSubstring("\nberth_csi_leader 1\n")))

		By("letting a new copy start, which stands by")
		Expect(management.Delete(ctx, quota)).To(Succeed())
		Expect(user.AwaitDriver(ctx)).To(Succeed())
		must(user.AddVolume(ctx, "other-copy", "", "b-1"))
		Expect(metricsOf(user.Cluster)(ctx)).To(And(
			HaveKeyWithValue(HavePrefix("second-"), ContainSubstring(`method="CreateVolume"`)), HaveKeyWithValue(HavePrefix(original.Name), standby)))
	})
})
