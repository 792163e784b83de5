package e2e_test

import (
	"context"
	"os"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

var _ = Describe("Berth on the real KubeVirt", Label("real"), Ordered, func() {
	var (
		// blue's worker can migrate. green's is bridged, so it cannot.
		blue, green         storageUser
		migrating, restarts lab.Machine
		// A block device is behind the first claim, and a file behind the second.
		classes   = map[string]string{"on-block": storage.ZoneA, "on-file": storage.SharedFilesystem}
		witnesses = map[string]*witness{}
		volumes   = map[string]lab.Volume{}
	)

	BeforeAll(func(ctx context.Context) {
		if realLab.Release == "" {
			Skip("`make test-real` runs these")
		}
		blue = storageUserOf(ctx, hostedCluster(ctx, lab.ClusterSpec{Name: "blue", Namespace: "real"}))
		green = storageUserOf(ctx, hostedCluster(ctx, lab.ClusterSpec{Name: "green", Namespace: "real"}))
		Expect(must(blue.Tenant(ctx)).EnableSnapshots()).To(Succeed())
		for claim := range classes {
			witnesses[claim] = newWitness()
		}
	})

	It("gives a deployment on a zonal class a worker that joins by kubeadm, with its zone on VM, Machine and Node", func(ctx context.Context) {
		// Both workers start on the first host, so that one drain meets both.
		secondHost := hosts.Name(hosts.ZoneA, 2)
		Expect(blue.Drain(ctx, secondHost, "--ignore-daemonsets")).To(Succeed())
		DeferCleanup(blue.Uncordon, secondHost)
		Expect(blue.AddDeployment(ctx, "workers", 1, lab.RealWorker(masquerade))).To(Succeed())
		Expect(green.AddMachine(ctx, "bridged", lab.RealWorker(nil))).To(Succeed())
		name := must(blue.AwaitMachines(ctx, 1, lab.InDeployment("workers")))[0].Name
		restarts = must(green.AwaitMachine(ctx, "bridged"))
		for _, user := range []storageUser{blue, green} {
			Expect(user.StartDriver(ctx)).To(Succeed())
		}
		for _, user := range []storageUser{blue, green} {
			Expect(user.AwaitDriver(ctx)).To(Succeed())
		}

		migrating = must(blue.Machine(ctx, name))
		expectPlacement(migrating, hosts.Region, hosts.ZoneA)
		Expect(migrating.Node.Status.NodeInfo.OSImage).To(HavePrefix("Debian"))
	})

	It("lets pods write to claims of propagated classes, on disks no smaller than they claimed", func(ctx context.Context) {
		for claim, class := range classes {
			blue.add(ctx, lab.Claim(claim, class), witnesses[claim].pod(claim, writeScript))
		}
		for claim, witness := range witnesses {
			volumes[claim] = must(blue.AwaitVolume(ctx, claim))
			witness.expectMoreWrites(ctx)
			Expect(must(os.Stat(volumes[claim].File)).Size()).To(BeNumerically(">=", volumes[claim].PV.Spec.Capacity.Storage().Value()))
		}
		Expect(affinityOf(volumes["on-block"].PV, zoneKey)).To(ConsistOf(hosts.ZoneA))
	})

	It("expands the volumes under their pods", func(ctx context.Context) {
		for claim, witness := range witnesses {
			Expect(witness.filesystemSize()).To(BeNumerically("<", 1200<<20))
			blue.grow(ctx, volumes[claim], "2Gi")
			Eventually(ctx, witness.filesystemSize).Should(BeNumerically(">", 1900<<20))
			Expect(must(os.Stat(volumes[claim].File)).Size()).To(BeNumerically(">=", 2<<30))
		}
	})

	It("migrates the worker off a drained host, while its pods go on writing", func(ctx context.Context) {
		Expect([]string{migrating.Host.Name, restarts.Host.Name}).To(HaveEach(firstHost))
		DeferCleanup(blue.Uncordon, firstHost)
		Expect(blue.Drain(ctx, firstHost, "--ignore-daemonsets")).To(Succeed())

		after := must(blue.Machine(ctx, migrating.Name))
		Expect(after.Host.Name).NotTo(Equal(firstHost))
		Expect(after.VMI.UID).To(Equal(migrating.VMI.UID))
		Expect(after.Node.Status.NodeInfo.BootID).To(Equal(migrating.Node.Status.NodeInfo.BootID))
		expectPlacement(after, hosts.Region, hosts.ZoneA)
		for claim, witness := range witnesses {
			witness.expectMoreWrites(ctx)
			Expect(reread(blue, volumes[claim].Pod)(ctx)).To(And(HaveField("UID", volumes[claim].Pod.UID), HaveField("Status.Phase", corev1.PodRunning)))
		}
	})

	It("has restarted the worker that cannot migrate, which rejoins from its root disk with another MAC address", func(ctx context.Context) {
		Eventually(ctx, reread(green, restarts.Node)).Should(And(
			HaveField("Status.NodeInfo.BootID", Not(Equal(restarts.Node.Status.NodeInfo.BootID))),
			report(corev1.NodeReady, corev1.ConditionTrue), HaveField("Spec.Unschedulable", false)))
		after := must(green.AwaitMachine(ctx, restarts.Name))
		Expect(after.UID).To(Equal(restarts.UID))
		Expect(after.Node.UID).To(Equal(restarts.Node.UID))
		Expect(after.Host.Name).NotTo(Equal(firstHost))
		Expect(after.VMI.Status.Interfaces[0].MAC).NotTo(Equal(restarts.VMI.Status.Interfaces[0].MAC))
	})

	It("restores every write that was made before a snapshot", func(ctx context.Context) {
		witness := witnesses["on-block"]
		writes := witness.written()
		snapshot, restored := lab.Snapshot("snapshot", "on-block"), lab.Claim("restored", storage.ZoneA)
		blue.add(ctx, snapshot)
		Eventually(ctx, reread(blue, snapshot)).Should(HaveField("Status", HaveValue(HaveField("ReadyToUse", HaveValue(BeTrue())))))
		restored.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("2Gi")
		restored.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new(snapshotv1.GroupName), Kind: "VolumeSnapshot", Name: snapshot.Name}
		blue.add(ctx, restored)
		witness.expectToRead(ctx, blue, restored.Name, writes)
	})

	It("has lost no write, as new pods find once the volumes have been detached", func(ctx context.Context) {
		blue.remove(ctx, volumes["on-block"].Pod, volumes["on-file"].Pod)
		Eventually(ctx, blue.hotplugged(migrating.Name)).Should(BeEmpty())
		for claim, witness := range witnesses {
			witness.expectToRead(ctx, blue, claim, witness.written())
		}
	})

	It("moves nothing off a host that is cut off while its guest writes on, and everything once it is fenced", func(ctx context.Context) {
		const claim = "on-block"
		infra, witness := theLab.Management, witnesses[claim]
		// Its writes need no network, unlike a witness's.
		user := witness.pod(claim, "cd /data; while :; do date >clock; sync clock; sleep 1; done")
		blue.add(ctx, user)
		Eventually(ctx, reread(blue, user)).Should(HaveField("Status.Phase", corev1.PodRunning))
		was := must(blue.Machine(ctx, migrating.Name))
		host, machine := was.Host.Name, kubevirtMachine(blue.Cluster, was.VM.Name)

		Expect(infra.Platform.CutOffHost(ctx, host)).To(Succeed())
		DeferCleanup(infra.Platform.ReconnectHost, host)
		Expect(hosts.MarkSilent(ctx, management, host)).To(Succeed())
		Eventually(ctx, machine).Should(awaitFencing(infrav1.ReasonHostNotReady, host))
		Eventually(ctx, kubevirtMachine(green.Cluster, restarts.Name)).Should(awaitFencing(infrav1.ReasonHostNotReady, host))
		Expect(infra.ForceDeletePods(ctx, "real", host)).To(Succeed())
		Eventually(ctx, reread(management, was.VMI)).Should(beInPhase(kubevirtv1.Failed))
		Eventually(ctx, reread(blue, was.Node)).Should(And(report(corev1.NodeReady, corev1.ConditionUnknown), Not(beOutOfService())))
		lastWrite := func() time.Time { return must(os.Stat(volumes[claim].File)).ModTime() }
		Eventually(ctx, lastWrite).WithTimeout(2*time.Minute).Should(BeTemporally(">", time.Now()), "the guest goes on writing")
		Expect(reread(management, was.VMI)(ctx)).To(HaveField("UID", was.VMI.UID))
		Expect(machine(ctx)).To(awaitFencing(infrav1.ReasonHostNotReady, host))

		Expect(infra.Platform.PowerOffHost(ctx, host)).To(Succeed())
		Expect(infra.SetOutOfService(ctx, host, true)).To(Succeed())
		DeferCleanup(infra.SetOutOfService, host, false)
		Eventually(ctx, reread(blue, was.Node)).Should(beOutOfService())
		Eventually(ctx, lookUp(blue, user)).Should(beNotFound())
		Eventually(ctx, attachmentsOf(blue, volumes[claim])).Should(BeEmpty())
		Eventually(ctx, reread(blue, was.Node)).Should(And(report(corev1.NodeReady, corev1.ConditionTrue), Not(beOutOfService())))
		Expect(must(blue.AwaitMachine(ctx, was.Name)).Host.Name).NotTo(Equal(host))
		must(green.AwaitMachine(ctx, restarts.Name))
		witness.expectToRead(ctx, blue, claim, witness.written())
	})

	It("relocates a volume to another tenant with its bytes", func(ctx context.Context) {
		relocate(ctx, relocationOf("on-block", blue, green, infrav1.ModeRelocate))
		witnesses["on-block"].expectToRead(ctx, green, "on-block", witnesses["on-block"].written())
	})

	It("keeps a retained volume's bytes when its Cluster is deleted", func(ctx context.Context) {
		retained := volumes["on-file"]
		blue.retainPV(ctx, retained)
		Expect(blue.Cluster.Delete(ctx)).To(Succeed())

		request := relocationOf("on-file", blue, green, infrav1.ModeRelocate)
		request.Spec.SourceCluster, request.Spec.Claims = "", nil
		request.Spec.Volumes = []infrav1.VolumeReference{{Name: retained.DataVolume.Name}}
		relocate(ctx, request)
		witnesses["on-file"].expectToRead(ctx, green, "on-file", witnesses["on-file"].written())
	})

	It("leaves only the retained volume when the last Cluster is deleted", func(ctx context.Context) {
		retained := must(green.Volume(ctx, "on-file"))
		Expect(retained.PV.Spec.PersistentVolumeReclaimPolicy).To(Equal(corev1.PersistentVolumeReclaimRetain))
		Expect(green.Cluster.Delete(ctx)).To(Succeed())

		only := HaveField("Items", ConsistOf(HaveField("Name", retained.DataVolume.Name)))
		none := HaveField("Items", BeEmpty())
		Eventually(ctx, func(g Gomega) {
			g.Expect(listIn[cdiv1.DataVolumeList](ctx, management, "real")).To(only)
			g.Expect(listIn[corev1.PersistentVolumeClaimList](ctx, management, "real")).To(only)
			g.Expect(listIn[corev1.PersistentVolumeList](ctx, management, "")).NotTo(HaveField("Items", ContainElement(And(
				HaveField("Spec.ClaimRef.Namespace", "real"), HaveField("Name", Not(Equal(retained.InfraPV.Name)))))))
			g.Expect(listIn[snapshotv1.VolumeSnapshotList](ctx, management, "real")).To(none)
			g.Expect(listIn[kubevirtv1.VirtualMachineList](ctx, management, "real")).To(none)
			g.Expect(listIn[kubevirtv1.VirtualMachineInstanceList](ctx, management, "real")).To(none)
			g.Expect(listIn[corev1.PodList](ctx, management, "real")).To(none)
			// The lab made these, for its hosted control planes.
			g.Expect(listIn[corev1.SecretList](ctx, management, "real")).To(
				HaveField("Items", HaveEach(HaveField("Name", BeElementOf("blue-ca", "blue-kubeconfig", "green-ca", "green-kubeconfig")))))
		}).Should(Succeed())
	})
})
