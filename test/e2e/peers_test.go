package e2e_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/cli/doctor"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// switchingStep returns the commands of one numbered step under a heading of the guide to switching.
func switchingStep(heading, number string) string {
	GinkgoHelper()
	_, section, _ := strings.Cut(string(must(os.ReadFile(testenv.Path("docs", "guides", "switching.md")))), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	step := regexp.MustCompile(`(?m)^` + number + `\. .*\n(?:(?: .*)?\n)*`).FindString(section)
	commands := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(step)
	Expect(commands).NotTo(BeNil(), "step %s of %q has no commands", number, heading)
	return commands[1]
}

// The real CAPK and kubevirt-csi make two clusters, and the commands are the guide's, as they stand on the page.
var _ = Describe("A fleet of the real CAPK and kubevirt-csi", Label("peers"), Ordered, func() {
	const (
		prepare, machines, canary, volumes = "Prepare", "Take over the machines", "Try one cluster first", "Take over from kubevirt-csi"
		backToCSI, backToCAPK              = "Go back to kubevirt-csi", "Go back to CAPK"
	)
	var (
		capk          *lab.CAPK
		berth         *lab.Installed
		oldCSI        lab.KubevirtCSI
		oldController *podrunner.Pod
		// The user's cluster is on local infra and has the volumes. The other borrows a credential from CAPK's namespace.
		user  storageUser
		other *lab.Cluster
		// The workers of the user's cluster, by who made them.
		ofCAPK, ofBerth lab.Machine
		bridge          infrav1.StorageBridgeSpec
		guests          = map[client.ObjectKey]types.UID{}
	)
	credential := client.ObjectKey{Namespace: "capk-system", Name: "external-infra-kubeconfig"}

	shell := func(ctx context.Context, commands string) string {
		GinkgoHelper()
		environment := append(release().Environment(theLab.Management.APIServer), "CHART="+release().Chart, "CRDS="+filepath.Join(release().Dir, "crds.yaml"),
			"CAPK_VERSION="+lab.CAPKVersion, "NAMESPACE="+lab.KubevirtCSICluster, "CLUSTER="+lab.KubevirtCSICluster)
		if user.Cluster != nil {
			environment = append(environment, "TENANT="+must(user.Tenant(ctx)).Kubeconfig)
		}
		return runInShell(ctx, []string{commands}, environment)
	}
	follow := func(ctx context.Context, heading string, steps ...string) {
		GinkgoHelper()
		for _, step := range steps {
			By(heading + ", step " + step)
			shell(ctx, switchingStep(heading, step))
		}
	}
	runInstalledBerth := func(ctx context.Context) {
		if berth != nil {
			berth.Stop()
		}
		berth = must(capk.Management.RunBerth(ctx, "berth-system"))
	}
	// addWorker returns the worker that scaling up adds.
	addWorker := func(ctx context.Context) lab.Machine {
		GinkgoHelper()
		pool := lab.InDeployment(user.Name + "-md-0")
		before := must(user.Machines(ctx, pool))
		edit(ctx, management, &clusterv1.MachineDeployment{ObjectMeta: named(user.Namespace, user.Name+"-md-0")},
			func(d *clusterv1.MachineDeployment) { d.Spec.Replicas = new(int32(len(before) + 1)) })
		added := slices.DeleteFunc(must(user.AwaitMachines(ctx, len(before)+1, pool)), func(m lab.Machine) bool {
			return slices.ContainsFunc(before, func(old lab.Machine) bool { return old.UID == m.UID })
		})
		Expect(added).To(HaveLen(1))
		return added[0]
	}
	// expectNoRestart also remembers the guests that are new.
	expectNoRestart := func(ctx context.Context) {
		GinkgoHelper()
		now := map[client.ObjectKey]types.UID{}
		for _, vmi := range listIn[kubevirtv1.VirtualMachineInstanceList](ctx, management, "").Items {
			Expect(vmi).To(And(HaveField("Status.Phase", kubevirtv1.Running), HaveField("DeletionTimestamp", BeNil())))
			now[client.ObjectKeyFromObject(&vmi)] = vmi.UID
		}
		for name, uid := range guests {
			Expect(now).To(HaveKeyWithValue(name, uid))
		}
		guests = now
	}
	awaitAdoption := func(ctx context.Context, cluster *lab.Cluster) {
		GinkgoHelper()
		for _, m := range must(cluster.Machines(ctx, nil)) {
			Eventually(ctx, reread(management, m.KubevirtMachine)).Should(And(
				haveCondition(infrav1.VMProvisionedCondition, metav1.ConditionTrue, infrav1.ReasonVMRunning),
				haveCondition(infrav1.BootstrapExecSucceededCondition, metav1.ConditionTrue, infrav1.ReasonNodeJoined)))
			Expect(reread(management, m.VM)(ctx)).To(HaveField("Labels", HaveKey(infrav1.ClusterID)))
		}
		Eventually(ctx, cluster.KubevirtCluster).Should(haveCondition(infrav1.LoadBalancerAvailableCondition, metav1.ConditionTrue, infrav1.ReasonAvailable))
		Eventually(ctx, cluster.Object).Should(beAvailable())
	}
	// move has a claim's Pod follow to a machine, and checks that the guest would find the disk and its data.
	move := func(ctx context.Context, claim string, to lab.Machine) lab.Volume {
		GinkgoHelper()
		from := must(user.Volume(ctx, claim)).Pod.Spec.NodeName
		Expect(from).NotTo(Equal(to.Node.Name))
		user.replacePod(ctx, claim, to.Node.Name)
		volume := must(user.AwaitVolume(ctx, claim))
		Expect(user.hotplugged(from)(ctx)).NotTo(ContainElement(volume.DataVolume.Name))
		Expect(user.hotplugged(to.VM.Name)(ctx)).To(ContainElement(volume.DataVolume.Name))
		Expect(must(user.Machine(ctx, to.Name)).VMI.Spec.Domain.Devices.Disks).To(ContainElement(HaveField("Serial", volume.PV.Spec.CSI.VolumeAttributes["serial"])))
		Expect(inscriptionOf(volume)).To(Equal(claim))
		return volume
	}
	runOldCSI := func(ctx context.Context, workers ...lab.Machine) {
		Expect(oldCSI.Install(ctx)).To(Succeed())
		for _, worker := range workers {
			Expect(oldCSI.Register(ctx, worker.Node.Name)).To(Succeed())
		}
		oldController = must(oldCSI.RunController(ctx))
	}

	BeforeAll(func(ctx context.Context) {
		if peers == "" {
			Skip("`make test-peers` runs these")
		}
		capk = must(theLab.OfferCAPK(ctx, lab.Peers(peers), release()))
		shell(ctx, `clusterctl init --infrastructure "kubevirt:$CAPK_VERSION"`)
		Expect(capk.Sync(ctx)).To(Succeed())

		borrowed := lab.Credential{Infra: theLab.Management, Namespace: "other-vms", Secret: credential}
		Expect(theLab.AddCredential(ctx, borrowed, lab.CAPKPermissions())).To(Succeed())
		cluster := must(capk.CreateCluster(ctx, lab.ClusterSpec{Name: lab.KubevirtCSICluster}, "cluster-template.yaml", 1))
		other = must(capk.CreateCluster(ctx, lab.ClusterSpec{Name: "other", Credential: &borrowed}, "cluster-template-ext-infra.yaml", 0))
		must(cluster.AwaitMachines(ctx, 2, nil))
		must(other.AwaitMachines(ctx, 1, nil))
		user, ofCAPK = storageUserOf(ctx, cluster), must(cluster.AwaitMachines(ctx, 1, lab.InDeployment(cluster.Name+"-md-0")))[0]

		oldCSI = lab.KubevirtCSI{Peers: lab.Peers(peers), Cluster: cluster, InfraClass: storage.Replicated, Enforcement: "allowList: [" + storage.Replicated + "]"}
		runOldCSI(ctx, ofCAPK)
		inscribe(must(user.AddVolume(ctx, "old", "kubevirt", ofCAPK.Node.Name)), "old")
	})

	AfterEach(func(ctx context.Context) {
		if !CurrentSpecReport().Failed() && peers != "" {
			expectNoRestart(ctx)
		}
	})

	It("is examined and backed up while CAPK runs", func(ctx context.Context) {
		findings := diagnose(ctx, "--switch").Findings
		Expect(findings).To(And(
			haveFinding(doctor.Fine, "Cluster API is v1."), haveFinding(doctor.Warning, "clusterctl installed CAPK"), haveFinding(doctor.Warning, "the credential may not"),
			haveFinding(doctor.Warning, "no user capk"), haveFinding(doctor.Warning, "no MachineHealthCheck"), haveFinding(doctor.Warning, "publish failure domains"),
			haveFinding(doctor.Warning, "kubevirt-csi's node plugin"), haveFinding(doctor.Broken, credential.String()+" is not shared")))
		Expect(doctor.Count(findings, doctor.Broken)).To(Equal(1))
		var controller doctor.Finding
		Expect(findings).To(ContainElement(HaveField("Text", ContainSubstring("is kubevirt-csi's controller")), &controller))
		_, spec, _ := strings.Cut(controller.Remedy, "of this spec: ")
		Expect(json.Unmarshal([]byte(spec), &bridge)).To(Succeed())

		shell(ctx, "kubectl -n "+credential.Namespace+" annotate secret "+credential.Name+" "+infrav1.SharedWithAnnotation+"="+other.Namespace)
		follow(ctx, prepare, "2")
		backup := shell(ctx, switchingStep(prepare, "4")+"grep -E '^    (name|providerID): ' capk-backup.yaml")
		Expect(backup).To(And(ContainSubstring("providerID: kubevirt://"+ofCAPK.VM.Name), ContainSubstring("name: other-control-plane")))
	})

	It("gives Berth one cluster, which scales, while the other stays as CAPK left it", func(ctx context.Context) {
		follow(ctx, machines, "1")
		Expect(capk.Sync(ctx)).To(Succeed())
		follow(ctx, machines, "2")
		follow(ctx, canary, "2", "3")
		runInstalledBerth(ctx)

		awaitAdoption(ctx, user.Cluster)
		ofBerth = addWorker(ctx)
		Expect(ofBerth.VM.Annotations).To(HaveKey(infrav1.PlacementAnnotation))

		untouched := must(other.AwaitMachines(ctx, 1, nil))[0]
		Expect(untouched.KubevirtMachine.Status.Conditions).NotTo(ContainElement(HaveField("Type", clusterv1.PausedCondition)))
		Expect(untouched.VM.Labels).NotTo(HaveKey(infrav1.ClusterID))
		Expect(other.Object(ctx)).To(HaveField("Annotations", Not(HaveKey(infrav1.ClusterID))))
	})

	It("gives Berth the rest, and is rid of CAPK", func(ctx context.Context) {
		runUpgradeJob(ctx, theLab.Management.APIServer, "berth-system", lab.DriverImage, func() { follow(ctx, canary, "5") })
		runInstalledBerth(ctx)
		awaitAdoption(ctx, other)
		follow(ctx, machines, "4", "5")

		Expect(lookUp(management, &appsv1.Deployment{ObjectMeta: named("capk-system", "capk-controller-manager")})(ctx)).To(beNotFound())
		Expect(diagnose(ctx, "--switch").Findings).NotTo(ContainElement(HaveField("Text", ContainSubstring("would bring"))))
		Expect(user.hotplugged(ofCAPK.VM.Name)(ctx)).To(HaveLen(1))
	})

	It("gives Berth its volumes, by the StorageBridge that doctor printed", func(ctx context.Context) {
		before := must(user.Volume(ctx, "old"))
		bridge.Driver.Image, bridge.Driver.Replicas = lab.DriverImage, new(int32(1))
		Expect(management.Create(ctx, &infrav1.StorageBridge{ObjectMeta: named(user.Namespace, user.Name), Spec: bridge})).To(Succeed())
		Eventually(ctx, user.Bridge).Should(haveCondition(infrav1.ControllerReadyCondition, metav1.ConditionFalse, infrav1.ReasonOldDriverRunning))
		follow(ctx, volumes, "3")
		oldController.Stop()
		follow(ctx, volumes, "4")
		Expect(user.AwaitDriver(ctx)).To(Succeed())
		Expect(user.Volume(ctx, "old")).To(HaveField("Pod.UID", before.Pod.UID))
		Expect(user.hotplugged(ofCAPK.VM.Name)(ctx)).To(ConsistOf(before.DataVolume.Name))

		user.add(ctx, ownClass("forbidden", storage.ZoneA), lab.Claim("forbidden", "forbidden"))
		inscribe(must(user.AddVolume(ctx, "new", storage.Replicated, ofCAPK.Node.Name)), "new")
		move(ctx, "old", ofBerth)
		user.expectWarning(ctx, "forbidden", "spec.include does not match it")
		user.remove(ctx, lab.Claim("forbidden", ""))
		Eventually(ctx, func() []doctor.Finding { return diagnose(ctx).Findings }).ShouldNot(ContainElement(HaveField("Severity", BeElementOf(doctor.Broken, doctor.Waiting))))
	})

	It("gives kubevirt-csi its volumes back, with one that Berth made", func(ctx context.Context) {
		follow(ctx, backToCSI, "2", "3")
		Eventually(ctx, user.DriverPods).Should(BeEmpty())
		runOldCSI(ctx, ofCAPK, ofBerth)

		user.grow(ctx, move(ctx, "new", ofBerth), "2Gi")
		move(ctx, "old", ofCAPK)
	})

	It("goes back to CAPK, which keeps Berth's machine and adds its own", func(ctx context.Context) {
		berth.Stop()
		follow(ctx, backToCAPK, "3", "4", "5", "6")
		Expect(capk.Sync(ctx)).To(Succeed())

		Expect(addWorker(ctx).VM.Labels).NotTo(HaveKey(infrav1.ClusterID))
		Eventually(ctx, reread(management, ofBerth.KubevirtMachine)).Should(HaveField("Status.Conditions", ContainElement(And(
			HaveField("Type", infrav1.VMProvisionedCondition), HaveField("Status", metav1.ConditionTrue), HaveField("Reason", Not(Equal(infrav1.ReasonVMRunning)))))))
		for _, cluster := range []*lab.Cluster{user.Cluster, other} {
			Eventually(ctx, cluster.Object).Should(And(beAvailable(), HaveField("Status.FailureDomains", BeEmpty())))
		}
		Expect(user.hotplugged(ofBerth.VM.Name)(ctx)).To(HaveLen(1))
	})

	It("is deleted by CAPK and kubevirt-csi, and nothing of Berth's holds it", func(ctx context.Context) {
		expectNoRestart(ctx)
		clear(guests)
		for _, claim := range []string{"old", "new"} {
			volume := must(user.Volume(ctx, claim))
			user.remove(ctx, volume.Pod, volume.Claim)
			user.expectGone(ctx, volume)
		}
		oldController.Stop()
		Expect(management.Delete(ctx, must(other.Object(ctx)))).To(Succeed())
		Expect(user.Cluster.Delete(ctx)).To(Succeed())
		Expect(other.Delete(ctx)).To(Succeed())
		Eventually(ctx, func() []kubevirtv1.VirtualMachineInstance {
			return listIn[kubevirtv1.VirtualMachineInstanceList](ctx, management, "").Items
		}).Should(BeEmpty())
		expectNothingLeft(ctx, user.Cluster, ofBerth)
		Expect(reread(management, &corev1.Secret{ObjectMeta: named(credential.Namespace, credential.Name)})(ctx)).To(HaveField("Finalizers", BeEmpty()))
	})
})
