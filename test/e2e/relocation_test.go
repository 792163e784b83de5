package e2e_test

import (
	"context"
	"os/exec"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// relocationOf returns a request for one claim of the default namespace.
func relocationOf(claim string, from, to storageUser, mode infrav1.RelocationMode) *infrav1.VolumeRelocation {
	return &infrav1.VolumeRelocation{
		ObjectMeta: metav1.ObjectMeta{Namespace: to.Namespace, GenerateName: claim + "-"},
		Spec: infrav1.VolumeRelocationSpec{
			SourceCluster: infrav1.ClusterName(from.Name), TargetCluster: infrav1.ClusterName(to.Name), Mode: mode,
			Claims: []infrav1.ClaimReference{{Namespace: metav1.NamespaceDefault, Name: claim}},
		},
	}
}

func haveMoved() types.GomegaMatcher {
	return haveCondition(clusterv1.ReadyCondition, metav1.ConditionTrue, infrav1.ReasonMoved)
}

func waitWith(reason string, words ...string) types.GomegaMatcher {
	return haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, reason, words...)
}

func relocate(ctx context.Context, request *infrav1.VolumeRelocation) {
	GinkgoHelper()
	create(ctx, management, request)
	Eventually(ctx, reread(management, request)).Should(haveMoved())
}

// beOwnedBy matches a DataVolume whose labels and record both name the cluster.
func beOwnedBy(ctx context.Context, owner storageUser) types.GomegaMatcher {
	id := must(owner.Object(ctx)).Annotations[infrav1.ClusterID]
	return And(HaveField("Labels", HaveKeyWithValue(infrav1.ClusterID, id)), haveRecord(HaveField("Cluster.ID", id)))
}

func haveRecord(matcher types.GomegaMatcher) types.GomegaMatcher {
	return WithTransform(func(dv *cdiv1.DataVolume) (*record.Tenancy, error) { return record.ReadTenancy(dv) }, HaveValue(matcher))
}

func helmIn(ctx context.Context, tenant storageUser, args ...string) {
	GinkgoHelper()
	helm := exec.CommandContext(ctx, controlplane.Tool("helm"), args...)
	helm.Env = []string{"HOME=" + GinkgoT().TempDir(), "KUBECONFIG=" + must(tenant.Tenant(ctx)).Kubeconfig}
	output, err := helm.CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s", output)
}

var _ = Describe("A VolumeRelocation", Label("relocation"), Ordered, ContinueOnFailure, func() {
	// Each has one worker: blue in zone a, and green in zone b.
	var blue, green storageUser

	// written waits until a claim's Pod runs in blue and the claim is recorded, and writes the claim's name on the volume.
	written := func(ctx context.Context, name string) lab.Volume {
		GinkgoHelper()
		blue.add(ctx, lab.Pod(name, ""))
		volume := must(blue.AwaitVolume(ctx, name))
		inscribe(volume, name)
		Eventually(ctx, reread(management, volume.DataVolume)).Should(haveRecord(HaveField("Use", record.UseBound)))
		return volume
	}
	provisioned := func(ctx context.Context, name, class string) lab.Volume {
		GinkgoHelper()
		blue.add(ctx, lab.Claim(name, class))
		return written(ctx, name)
	}
	// expectServed starts the claim's Pod, and checks that it has what was written, on this cluster's worker alone.
	expectServed := func(ctx context.Context, owner storageUser, name string) lab.Volume {
		GinkgoHelper()
		owner.add(ctx, lab.Pod(name, ""))
		volume := must(owner.AwaitVolume(ctx, name))
		Expect(inscriptionOf(volume)).To(Equal(name))
		Expect(volume.DataVolume).To(And(beOwnedBy(ctx, owner), haveRecord(HaveField("Move", BeNil()))))
		for _, user := range []storageUser{blue, green} {
			disks, err := user.hotplugged(user.Name)(ctx)
			Expect(client.IgnoreNotFound(err)).To(Succeed())
			Expect(ContainElement(volume.DataVolume.Name).Match(disks)).To(Equal(user.Name == owner.Name), "the disks of VM %s", user.Name)
		}
		return volume
	}

	BeforeAll(func(ctx context.Context) {
		var clusters []*lab.Cluster
		for _, tenant := range []struct{ name, class string }{{"blue", storage.ZoneA}, {"green", storage.ZoneB}} {
			cluster := hostedCluster(ctx, lab.ClusterSpec{Name: tenant.name, Namespace: "relocation"})
			Expect(cluster.StartDriver(ctx)).To(Succeed())
			Expect(cluster.AddMachine(ctx, tenant.name, lab.Worker{Classes: []string{tenant.class}})).To(Succeed())
			clusters = append(clusters, cluster)
		}
		for _, cluster := range clusters {
			must(cluster.AwaitMachine(ctx, cluster.Name))
			Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		}
		blue, green = storageUserOf(ctx, clusters[0]), storageUserOf(ctx, clusters[1])
	})

	It("waits for the source, carries the application's marks, and moves back", func(ctx context.Context) {
		marks := map[string]string{
			"apps.open-cluster-management.io/hosting-subscription": "apps/db",
			"argocd.argoproj.io/tracking-id":                       "db:/PersistentVolumeClaim:default/db",
		}
		claim := lab.Claim("db", "")
		claim.Labels = map[string]string{"app": "db", "kustomize.toolkit.fluxcd.io/name": "db"}
		claim.Annotations = labels.Merge(marks, labels.Set{"apps.open-cluster-management.io/do-not-delete": "true"})
		blue.add(ctx, claim)
		before := written(ctx, "db")

		request := relocationOf("db", blue, green, infrav1.ModeRelocate)
		request.Spec.Claims, request.Spec.Selector = nil, &infrav1.ClaimSelector{Namespace: claim.Namespace}
		request.Spec.Selector.MatchLabels = map[string]string{"app": "db"}
		create(ctx, management, request)
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonSourceInUse, "Pod default/db"))
		blue.remove(ctx, before.Pod)
		Eventually(ctx, reread(management, request)).Should(And(haveMoved(), HaveField("Status.Claims", ConsistOf(
			And(HaveField("Name", "db"), HaveField("Volume", before.DataVolume.Name), HaveField("Phase", infrav1.PhaseMoved))))))

		after := expectServed(ctx, green, "db")
		Expect(after.InfraPV.UID).To(Equal(before.InfraPV.UID))
		Expect(after.Claim.Labels).To(Equal(claim.Labels))
		Expect(after.Claim.Annotations).To(BeEquivalentTo(labels.Merge(marks, labels.Set{"pv.kubernetes.io/bind-completed": "yes"})))

		green.remove(ctx, after.Pod)
		relocate(ctx, relocationOf("db", green, blue, infrav1.ModeRelocate))
		green.remove(ctx, after.Claim)
		Eventually(ctx, lookUp(green, after.PV)).Should(beNotFound())
		Expect(expectServed(ctx, blue, "db").Claim.UID).To(Equal(claim.UID))
	})

	It("survives the application's removal, is adopted by helm upgrade, and goes with helm uninstall", func(ctx context.Context) {
		helmIn(ctx, blue, "install", "shop", "testdata/claim", "--set-string=version=1")
		before := written(ctx, "shop")
		request := relocationOf("shop", blue, green, infrav1.ModeRelocate)
		create(ctx, management, request)
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonSourceInUse))
		helmIn(ctx, blue, "uninstall", "shop")
		blue.remove(ctx, before.Pod)
		Eventually(ctx, reread(management, request)).Should(haveMoved())
		Eventually(ctx, lookUp(blue, before.PV)).Should(beNotFound())
		restored := expectServed(ctx, green, "shop")

		for _, version := range []string{"2", "3"} {
			helmIn(ctx, green, "upgrade", "--install", "shop", "testdata/claim", "--set-string=version="+version)
			Expect(reread(green, restored.Claim)(ctx)).To(And(
				HaveField("UID", restored.Claim.UID), HaveField("Labels", HaveKeyWithValue("app.kubernetes.io/version", version))))
		}
		green.remove(ctx, restored.Pod)
		helmIn(ctx, green, "uninstall", "shop")
		green.expectGone(ctx, restored)
	})

	It("leaves a volume in the source if the target has the name bound, or no worker in its zone", func(ctx context.Context) {
		volume := provisioned(ctx, "zonal", storage.ZoneA)
		other := must(green.AddVolume(ctx, "zonal", "", ""))
		request := relocationOf("zonal", blue, green, infrav1.ModeFailover)
		create(ctx, management, request)
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonTargetConflict, other.PV.Name))
		green.remove(ctx, other.Pod, other.Claim)
		Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonOutOfReach, hosts.ZoneA))

		Expect(reread(management, volume.DataVolume)(ctx)).To(beOwnedBy(ctx, blue))
		Expect(blue.hotplugged(blue.Name)(ctx)).To(ContainElement(volume.DataVolume.Name))
	})

	It("lets one of two racing requests win", func(ctx context.Context) {
		volume := provisioned(ctx, "raced", "")
		var requests []*infrav1.VolumeRelocation
		for _, name := range []string{"left", "right"} {
			request := relocationOf(name, blue, green, infrav1.ModeRelocate)
			request.Spec.Claims, request.Spec.Volumes = nil, []infrav1.VolumeReference{{Name: volume.DataVolume.Name, Claim: request.Spec.Claims[0]}}
			create(ctx, management, request)
			Eventually(ctx, reread(management, request)).Should(waitWith(infrav1.ReasonSourceInUse))
			requests = append(requests, request)
		}
		blue.remove(ctx, volume.Pod)

		Eventually(ctx, func() []*infrav1.VolumeRelocation {
			return []*infrav1.VolumeRelocation{must(reread(management, requests[0])(ctx)), must(reread(management, requests[1])(ctx))}
		}).Should(ConsistOf(haveMoved(), waitWith(infrav1.ReasonTaken)))
		left, right := must(green.Volume(ctx, "left")), must(green.Volume(ctx, "right"))
		Expect([]lab.Volume{left, right}).To(ConsistOf(
			HaveField("Claim", BeNil()), And(HaveField("DataVolume", And(Not(BeNil()), beOwnedBy(ctx, green))), WithTransform(inscriptionOf, Equal("raced")))))
	})

	It("ends with one owner and the same bytes if the manager is killed after each of its writes", func(ctx context.Context) {
		volume := provisioned(ctx, "killed", "")
		request := relocationOf("killed", blue, green, infrav1.ModeFailover)
		gate := newWriteGate(ctx, green)
		create(ctx, management, request)
		made := gate.killBetweenWrites(ctx, func() bool {
			Expect(reread(management, volume.DataVolume)(ctx)).To(Or(beOwnedBy(ctx, blue), beOwnedBy(ctx, green)))
			return conditions.IsTrue(must(reread(management, request)(ctx)), clusterv1.ReadyCondition)
		})
		Expect(made).To(ContainElements(
			"UPDATE DataVolume", "UPDATE DataVolume", "UPDATE VirtualMachine", "CREATE PersistentVolume", "CREATE PersistentVolumeClaim",
			"UPDATE PersistentVolumeClaim", "UPDATE PersistentVolume", "UPDATE VolumeRelocation", "UPDATE DataVolume", "UPDATE VolumeRelocation"))
		Expect(expectServed(ctx, green, "killed").PV.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimDelete))
	})

	It("fails over from a tenant that is down, which can do nothing to the volume when it is back", func(ctx context.Context) {
		old := provisioned(ctx, "ledger", "")
		tenant := must(blue.Tenant(ctx))
		tenant.Halt()
		relocate(ctx, relocationOf("ledger", blue, green, infrav1.ModeFailover))
		Expect(tenant.Resume(ctx)).To(Succeed())
		expectServed(ctx, green, "ledger")

		By("detaching, which does nothing, and attaching again")
		blue.remove(ctx, old.Pod)
		Eventually(ctx, func() ([]storagev1.VolumeAttachment, error) {
			var list storagev1.VolumeAttachmentList
			err := blue.List(ctx, &list)
			return list.Items, err
		}).ShouldNot(ContainElement(HaveField("Spec.Source.PersistentVolumeName", HaveValue(Equal(old.PV.Name)))))
		blue.add(ctx, lab.Pod("ledger", ""))
		blue.expectWarning(ctx, "ledger", `Pod: AttachVolume.Attach failed for volume "`+old.PV.Name+`" : rpc error: code = NotFound`)

		By("expanding and deleting")
		edit(ctx, blue.Client, old.Claim, func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
		})
		blue.expectWarning(ctx, "ledger", "PersistentVolumeClaim: resize volume")
		blue.remove(ctx, old.Pod, old.Claim)
		Eventually(ctx, lookUp(blue, old.PV)).Should(beNotFound())

		now := must(green.Volume(ctx, "ledger"))
		Expect(inscriptionOf(now)).To(Equal("ledger"))
		Expect(now.InfraClaim.Spec.Resources).To(Equal(old.InfraClaim.Spec.Resources))
		Expect(green.hotplugged(green.Name)(ctx)).To(ContainElement(now.DataVolume.Name))
	})

	It("restores a retained volume after its cluster is deleted, whose purge spares what has moved or is moving", func(ctx context.Context) {
		kept, waiting := provisioned(ctx, "kept", ""), provisioned(ctx, "waiting", "")
		blue.retainPV(ctx, kept)
		pending := relocationOf("waiting", blue, green, infrav1.ModeRelocate)
		create(ctx, management, pending)
		Eventually(ctx, reread(management, pending)).Should(waitWith(infrav1.ReasonSourceInUse))
		Expect(blue.Cluster.Delete(ctx)).To(Succeed())

		request := relocationOf("kept", blue, green, infrav1.ModeRelocate)
		request.Spec.SourceCluster, request.Spec.Claims, request.Spec.Volumes = "", nil, []infrav1.VolumeReference{{Name: kept.DataVolume.Name}}
		relocate(ctx, request)
		Expect(expectServed(ctx, green, "kept").PV.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
		Eventually(ctx, reread(management, pending)).Should(haveMoved())
		Expect(expectServed(ctx, green, "waiting").File).To(Equal(waiting.File))
		Expect(inscriptionOf(must(green.Volume(ctx, "ledger")))).To(Equal("ledger"))
	})
})
