package e2e_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/cli/volumes"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// One story, as its clusters take longer to make than to upgrade or restore. They begin in a management cluster of their
// own, since an earlier Berth's CRDs would spoil other specs' objects, and are restored into the lab's.
var _ = Describe("A management cluster with tenants", Label("fleet"), Ordered, func() {
	const namespace, infraNamespace = "estate", "estate-vms"
	var (
		home  *lab.ManagementCluster
		berth *lab.Installed
		// West borrows the operator's credential and has another for its bridge. East has one beside it.
		credentials = map[string]client.ObjectKey{"west": {Namespace: "capk-system", Name: "estate"}, "east": {Namespace: namespace, Name: "infra-credential"}}
		west, east  storageUser
		// written are the volumes that have their claim's name on them.
		written = map[string]lab.Volume{}
	)
	specOf := func(name string) lab.ClusterSpec {
		return lab.ClusterSpec{Name: name, Namespace: namespace, Credential: &lab.Credential{Infra: external(), Namespace: infraNamespace, Secret: credentials[name]}}
	}
	shell := func(ctx context.Context, script string) string {
		GinkgoHelper()
		return runInShell(ctx, []string{script}, append(lab.Environment(home.APIServer), "INFRA=--kubeconfig="+external().Kubeconfig, "VMS="+infraNamespace))
	}
	const applyAccounts = `for holder in manager bridge; do %s credentials rbac -n $VMS --for $holder | kubectl $INFRA apply -f -; done` + "\n"
	const share = "kubectl -n capk-system annotate secret estate berth.cluster.x-k8s.io/shared-with=" + namespace
	// install replaces the manager as its Deployment would.
	install := func(ctx context.Context, chart string, flags ...string) {
		GinkgoHelper()
		must(release().Helm(ctx, home.APIServer, append([]string{"upgrade", "--install", "berth", chart, "--namespace=berth-system", "--create-namespace"}, flags...)...))
		if berth != nil {
			berth.Stop()
		}
		berth = must(home.RunBerth(ctx, "berth-system"))
	}
	write := func(ctx context.Context, user storageUser, names ...string) {
		GinkgoHelper()
		for _, name := range names {
			user.add(ctx, lab.Claim(name, ""), lab.Pod(name, ""))
		}
		for _, name := range names {
			written[name] = must(user.AwaitVolume(ctx, name))
			inscribe(written[name], name)
			Eventually(ctx, user.recordOn(written[name])).Should(HaveValue(HaveField("Use", record.UseBound)))
		}
	}
	expectData := func() {
		GinkgoHelper()
		for name, volume := range written {
			Expect(inscriptionOf(volume)).To(Equal(name))
		}
	}
	// beginRelocation leaves a request waiting for its claim's Pod, with the volume reserved.
	beginRelocation := func(ctx context.Context, claim string, from, to storageUser) *infrav1.VolumeRelocation {
		GinkgoHelper()
		request := relocationOf(claim, from, to, infrav1.ModeRelocate)
		Expect(home.Client.Create(ctx, request)).To(Succeed())
		Eventually(ctx, reread(home.Client, request)).Should(waitWith(infrav1.ReasonSourceInUse))
		Expect(from.recordOn(written[claim])(ctx)).To(HaveValue(HaveField("Move", HaveValue(HaveField("Request", request.Name)))))
		return request
	}
	finishRelocation := func(ctx context.Context, in client.Reader, request *infrav1.VolumeRelocation, from, to storageUser) {
		GinkgoHelper()
		claim := request.Spec.Claims[0].Name
		from.remove(ctx, lab.Pod(claim, ""))
		Eventually(ctx, reread(in, request)).Should(haveMoved())
		to.add(ctx, lab.Pod(claim, ""))
		Expect(must(to.AwaitVolume(ctx, claim)).DataVolume).To(And(HaveField("UID", written[claim].DataVolume.UID), beOwnedBy(ctx, to)))
	}

	BeforeAll(func(ctx context.Context) {
		home = must(theLab.StartManagementCluster(ctx, "home", release()))
		DeferCleanup(home.Stop)
		view, program := must(home.ServeClusters(ctx)), lab.Binary()
		if lab.HasPrevious() {
			program = lab.PreviousBinary()
			install(ctx, lab.PreviousChart(), "--set=image="+lab.PreviousImage)
		} else {
			install(ctx, release().Chart)
		}
		DeferCleanup(func() { berth.Stop() })
		shell(ctx, "kubectl $INFRA create namespace $VMS\n"+fmt.Sprintf(applyAccounts+`
			kubectl create namespace capk-system
			kubectl create namespace %[2]s
			%[1]s credentials secret -n $VMS $INFRA --secret-name estate | kubectl -n capk-system apply -f -
			%[1]s credentials secret -n $VMS $INFRA | kubectl -n %[2]s apply -f -
			%[1]s credentials secret -n $VMS $INFRA --for bridge --secret-name bridge-credential | kubectl -n %[2]s apply -f -`, program, namespace))
		if !lab.HasPrevious() {
			shell(ctx, share)
		}

		west, east = storageUser{Cluster: must(view.CreateHostedCluster(ctx, specOf("west")))}, storageUser{Cluster: must(view.CreateHostedCluster(ctx, specOf("east")))}
		edit(ctx, home.Client, must(west.Bridge(ctx)), func(bridge *infrav1.StorageBridge) {
			bridge.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Name: "bridge-credential"}
		})
		Expect(west.AddDeployment(ctx, "west", 1, on(storage.ZoneA))).To(Succeed())
		Expect(east.AddMachine(ctx, "east", lab.Worker{})).To(Succeed())
		for _, user := range []*storageUser{&west, &east} {
			must(user.AwaitMachines(ctx, 1, nil))
			Expect(user.AwaitDriver(ctx)).To(Succeed())
			*user = storageUserOf(ctx, user.Cluster)
			DeferCleanup(must(user.Tenant(ctx)).Halt)
		}
		write(ctx, west, "attached", "retained", "moving")
		write(ctx, east, "ledger")
		west.retainPV(ctx, written["retained"])
		west.remove(ctx, lab.Pod("retained", ""), lab.Claim("retained", ""))
		Eventually(ctx, west.recordOn(written["retained"])).Should(HaveValue(And(
			HaveField("Use", record.UseReleased), HaveField("Policy", corev1.PersistentVolumeReclaimRetain))))
		Eventually(ctx, attachmentsOf(west, written["retained"])).Should(BeEmpty())
	})

	AfterEach(func() {
		if CurrentSpecReport().Failed() && berth != nil {
			GinkgoWriter.Printf("The installed manager's log ends as follows.\n%s\n", berth.Containers["manager"].Tail(15))
		}
	})

	It("is upgraded from an earlier Berth in mid-relocation, and nothing restarts or is lost", func(ctx context.Context) {
		if !lab.HasPrevious() {
			const why = "The upgrade was NOT tested: bin/previous is missing, as in a clone that lacks the commit named in hack/previous.mk"
			fmt.Println(why) // Skips are silenced.
			Skip(why)
		}
		request := beginRelocation(ctx, "moving", west, east)
		before := workloadsOf(ctx, west, east)
		machines := func() map[string]string {
			return incarnations(ctx, home.Client, namespace, &clusterv1.MachineList{}, &infrav1.KubevirtMachineList{})
		}
		machinesBefore, oldPod := machines(), must(west.DriverPods(ctx))[0]
		expectDriver := func(reason, image string) {
			GinkgoHelper()
			for _, user := range []storageUser{west, east} {
				Eventually(ctx, user.Bridge).Should(And(
					HaveField("Status.Conditions", ContainElement(And(HaveField("Type", infrav1.DriverUpToDateCondition), HaveField("Reason", reason)))),
					haveCondition(clusterv1.ReadyCondition, metav1.ConditionTrue, clusterv1.ReadyReason)))
				Expect(shell(ctx, "kubectl get storagebridges -A -o wide")).To(MatchRegexp(`%s +True +Ready +\S+ +%s +%s`, user.Name, reason, image))
				runsImage := HaveField("Containers", ContainElement(HaveField("Image", image)))
				Eventually(ctx, user.DriverPods).Should(HaveEach(HaveField("Pod.Spec", runsImage)))
				Expect(reread(user, &appsv1.DaemonSet{ObjectMeta: named(deploy.TenantNamespace, deploy.NodeName)})(ctx)).To(HaveField("Spec.Template.Spec", runsImage))
			}
		}

		By("taking the changelog's steps")
		Expect(shell(ctx, "! berth doctor")).To(ContainSubstring("Secret capk-system/estate is not shared"))
		shell(ctx, share+"\n"+fmt.Sprintf(applyAccounts, "berth")+"berth plan -n "+namespace+" >/dev/null")

		By("upgrading the manager, and holding the drivers back")
		install(ctx, release().Chart, "--set=extraArgs={--csi-rollout-concurrency=0}")
		expectDriver(infrav1.ReasonWaitingForTurn, lab.PreviousImage)
		Expect(workloadsOf(ctx, west, east)).To(Equal(before))

		By("giving the old controller a new policy")
		edit(ctx, home.Client, must(west.Bridge(ctx)), func(bridge *infrav1.StorageBridge) {
			bridge.Spec.Enforcement, bridge.Spec.Exclude = infrav1.EnforcementPropagated, []infrav1.ClassPattern{storage.ZoneB}
			bridge.Spec.Limits.Volumes = new(int32(100))
		})
		Eventually(ctx, os.ReadFile).WithArguments(filepath.Join(oldPod.Local.VolumePath("config"), deploy.ConfigKey)).Should(ContainSubstring("propagatedOnly"))
		refused := lab.Claim("refused", "own")
		west.add(ctx, ownClass("own", storage.ZoneB), refused)
		write(ctx, west, "meanwhile")
		west.expectWarning(ctx, refused.Name, "is not propagated")
		west.remove(ctx, refused)
		Expect(west.DriverPods(ctx)).To(HaveExactElements(HaveField("Pod.UID", oldPod.UID)))

		By("rolling the drivers")
		before = workloadsOf(ctx, west, east)
		install(ctx, release().Chart, "--set=extraArgs={--csi-rollout-concurrency=1}")
		expectDriver(infrav1.ReasonUpToDate, lab.ReleaseImage)
		Expect(workloadsOf(ctx, west, east)).To(Equal(before))

		finishRelocation(ctx, home.Client, request, west, east)
		Expect(machines()).To(Equal(machinesBefore))
		shell(ctx, "berth doctor")
		expectData()
	})

	It("is lost, and restored as the guide says, and nothing restarts or is lost", func(ctx context.Context) {
		folder := GinkgoT().TempDir()
		follow := func(heading string, in *controlplane.APIServer) {
			GinkgoHelper()
			runInShell(ctx, slices.Insert(guideCommands("backup.md", heading), 0, "cd '"+folder+"'\n"), lab.Environment(in))
		}
		objects := func(in client.Reader) map[string]string {
			return incarnations(ctx, in, namespace, &clusterv1.ClusterList{}, &clusterv1.MachineList{}, &clusterv1.MachineDeploymentList{},
				&infrav1.KubevirtClusterList{}, &infrav1.KubevirtMachineList{}, &infrav1.StorageBridgeList{}, &infrav1.VolumeRelocationList{})
		}
		pending, overtaken := beginRelocation(ctx, "attached", west, east), beginRelocation(ctx, "ledger", east, west)
		follow("Back up", home.APIServer)
		exported := objects(home.Client)

		By("going on after the backup")
		write(ctx, east, "late")
		finishRelocation(ctx, home.Client, overtaken, east, west)
		before := workloadsOf(ctx, west, east)

		By("losing the management cluster")
		berth.Stop()
		home.Stop()

		By("restoring it")
		Expect(theLab.Berth.Restart(ctx, "--csi-image="+lab.DriverImage)).To(Succeed())
		DeferCleanup(func(ctx context.Context) error { return theLab.Berth.Restart(ctx) })
		west.Cluster, east.Cluster = theLab.Cluster(specOf("west")), theLab.Cluster(specOf("east"))
		DeferCleanup(west.Cluster.Delete)
		DeferCleanup(east.Cluster.Delete)
		follow("Restore", theLab.Management.APIServer)

		for _, user := range []storageUser{west, east} {
			must(user.AwaitMachines(ctx, 1, nil))
			Expect(user.AwaitDriver(ctx)).To(Succeed())
		}
		restored := objects(management)
		Expect(restored).To(HaveLen(len(exported)))
		for name, incarnation := range exported {
			Expect(restored).To(HaveKeyWithValue(name, Not(Equal(incarnation))))
		}
		Eventually(ctx, reread(management, pending)).Should(waitWith(infrav1.ReasonSourceInUse))
		Eventually(ctx, reread(management, overtaken)).Should(waitWith(infrav1.ReasonTaken))
		Expect(workloadsOf(ctx, west, east)).To(Equal(before))
		Expect(listedStates(ctx, theLab.Management, namespace)).To(And(HaveLen(len(written)), Not(ContainElement(volumes.Orphaned))))

		By("serving the tenants from the new management cluster")
		finishRelocation(ctx, management, pending, west, east)
		expectData()
		for _, user := range []storageUser{west, east} {
			Expect(management.Delete(ctx, must(user.Object(ctx)))).To(Succeed())
		}
		for _, user := range []storageUser{west, east} {
			Expect(user.Cluster.Delete(ctx)).To(Succeed())
		}
		Eventually(ctx, incarnations).WithArguments(external().Client, infraNamespace, &kubevirtv1.VirtualMachineList{}, &cdiv1.DataVolumeList{}).
			Should(And(HaveLen(1), HaveKey(HaveSuffix(written["retained"].DataVolume.Name))))
		Expect(inscriptionOf(written["retained"])).To(Equal("retained"))
		Expect(management.DeleteAllOf(ctx, &infrav1.VolumeRelocation{}, client.InNamespace(namespace))).To(Succeed())
	})
})
