package e2e_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// addHosts adds reserved hosts, whose failure harms no other spec's VMs, until the spec or the ordered container ends.
func addHosts(ctx context.Context, infra *lab.Infra, names ...string) {
	GinkgoHelper()
	for _, name := range names {
		Expect(hosts.AddReserved(ctx, infra.Client, name)).To(Succeed())
		DeferCleanup(func(ctx context.Context) error {
			return client.IgnoreNotFound(infra.Client.Delete(ctx, &corev1.Node{ObjectMeta: named("", name)}))
		})
	}
}

func beOutOfService() types.GomegaMatcher {
	return HaveField("Spec.Taints", ContainElement(And(HaveField("Key", corev1.TaintNodeOutOfService), HaveField("Effect", corev1.TaintEffectNoExecute))))
}

func awaitFencing(reason string, words ...string) types.GomegaMatcher {
	return haveCondition(infrav1.FencedCondition, metav1.ConditionFalse, reason, words...)
}

func beFenced(reason string) types.GomegaMatcher {
	return haveCondition(infrav1.FencedCondition, metav1.ConditionTrue, reason)
}

// expectOneWriter fails the ordered container if, before it ends, two guests can write to one claim.
func expectOneWriter(infra *lab.Infra) {
	ctx, cancel := context.WithCancel(theLab.Context())
	var watching sync.WaitGroup
	doubled := map[client.ObjectKey][]string{}
	watching.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			writers, _ := infra.Simulator().Writers(ctx)
			for claim, guests := range writers {
				if len(guests) > 1 {
					doubled[claim] = guests
				}
			}
		}, 250*time.Millisecond)
	})
	DeferCleanup(func() {
		cancel()
		watching.Wait()
		Expect(doubled).To(BeEmpty(), "claims with two writers")
	})
}

// All workers fail at once, as their tenant takes 50 s to notice. Each has a host, a claim and a StatefulSet of its name.
var _ = Describe("When hosts and guests fail,", Label("failure"), Ordered, func() {
	const spare = "spare"
	var (
		user     storageUser
		infra    *lab.Infra
		before   = map[string]lab.Machine{}
		volumes  = map[string]lab.Volume{}
		stranded = []string{"cut-off", "dead", "rebooted", "deleted", "unlisted", "returning"}
	)
	machine := func(name string) func(context.Context) (*infrav1.KubevirtMachine, error) {
		return kubevirtMachine(user.Cluster, name)
	}
	node := func(name string) func(context.Context) (*corev1.Node, error) { return reread(user, before[name].Node) }
	expectToMove := func(ctx context.Context, name string) {
		GinkgoHelper()
		Expect(user.AwaitStatefulPod(ctx, name, spare)).To(Succeed())
		Expect(user.hotplugged(spare)(ctx)).To(ContainElement(volumes[name].DataVolume.Name))
		Expect(must(user.Volume(ctx, name)).Inscription()).To(Equal(name))
	}

	BeforeAll(func(ctx context.Context) {
		infra = theLab.Management
		addHosts(ctx, infra, stranded...)
		expectOneWriter(infra)
		cluster := hostedCluster(ctx, lab.ClusterSpec{Name: "failing"})
		DeferCleanup(func(ctx context.Context) {
			for _, host := range stranded {
				_ = infra.Simulator().RebootHost(ctx, host) // One has no Node any more.
			}
		})
		persistent := func(change func(*kubevirtv1.VirtualMachineSpec)) lab.Worker {
			return lab.Worker{Classes: []string{storage.Replicated}, VM: change}
		}
		workers := map[string]lab.Worker{
			spare:     persistent(nil),
			"cut-off": persistent(lab.Preferring("cut-off")),
			"stopped": persistent(nil),
			"crashed": persistent(func(vm *kubevirtv1.VirtualMachineSpec) { vm.RunStrategy = new(kubevirtv1.RunStrategyOnce) }),
		}
		for _, name := range stranded[1:] {
			workers[name] = persistent(lab.PinnedTo(name))
		}
		for name, worker := range workers {
			Expect(cluster.AddMachine(ctx, name, worker)).To(Succeed())
		}
		Expect(cluster.AddDeployment(ctx, "blank", 1, lab.Worker{})).To(Succeed())
		Expect(cluster.StartDriver(ctx)).To(Succeed())
		user = storageUserOf(ctx, cluster)
		before["blank"] = must(cluster.AwaitMachines(ctx, 1, lab.InDeployment("blank")))[0]
		for name := range workers {
			before[name] = must(cluster.AwaitMachine(ctx, name))
		}
		Expect(cluster.AwaitDriver(ctx)).To(Succeed())
		for name, m := range before {
			if name != spare {
				user.add(ctx, lab.Claim(name, storage.Replicated), lab.StatefulSet(name, m.Node.Name, spare))
			}
		}
		for name, m := range before {
			if name != spare {
				Expect(user.AwaitStatefulPod(ctx, name, m.Node.Name)).To(Succeed())
				volumes[name] = must(user.Volume(ctx, name))
				inscribe(volumes[name], name)
			}
		}
		create(ctx, management, &clusterv1.MachineHealthCheck{
			ObjectMeta: named(cluster.Namespace, "blank"),
			Spec:       clusterv1.MachineHealthCheckSpec{ClusterName: cluster.Name, Selector: metav1.LabelSelector{MatchLabels: lab.InDeployment("blank")}},
		})

		for _, name := range []string{"blank", "crashed"} {
			Expect(infra.Platform.Crash(ctx, client.ObjectKeyFromObject(before[name].VM))).To(Succeed())
		}
		edit(ctx, infra.Client, before["stopped"].VM, func(vm *kubevirtv1.VirtualMachine) { vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyHalted) })
		for _, host := range stranded {
			Expect(before[host].Host.Name).To(Equal(host))
			Expect(infra.Platform.CutOffHost(ctx, host)).To(Succeed())
			Expect(hosts.MarkSilent(ctx, infra.Client, host)).To(Succeed())
		}
	})

	It("the machine, doctor and a metric name a silent host and the remedy", func(ctx context.Context) {
		for _, name := range stranded {
			Eventually(ctx, machine(name)).Should(And(
				awaitFencing(infrav1.ReasonHostNotReady, "host "+name, corev1.TaintNodeOutOfService, "fencing agent"),
				haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonWaitingForFencing)))
		}
		output, _ := runBerth(ctx, "doctor", "--kubeconfig", infra.Kubeconfig, "-n", user.Namespace)
		Expect(output).To(MatchRegexp(`(?s)KubevirtMachine dead.*host dead is not ready.*out-of-service`))

		address := must(controlplane.FreeAddress(controlplane.Loopback)).String()
		Expect(theLab.Berth.Restart(ctx, "--diagnostics-address="+address, "--insecure-diagnostics")).To(Succeed())
		Eventually(ctx, func() (*http.Response, error) { return http.Get("http://" + address + "/metrics") }).Should(
			HaveHTTPBody(MatchRegexp(`berth_machine_waiting_for_fencing\{cluster="failing",host="dead",.*\} 1`)))
	})

	It("KubeVirt starts no second guest when a launcher is deleted by force, also after the manager's restart", func(ctx context.Context) {
		Expect(infra.ForceDeletePods(ctx, user.InfraNamespace, "cut-off")).To(Succeed())
		Eventually(ctx, instanceOf(user.Cluster, "cut-off")).Should(beInPhase(kubevirtv1.Failed))
		Expect(theLab.Berth.Restart(ctx)).To(Succeed())
		Expect(infra.Client.Delete(ctx, before["cut-off"].VMI)).To(Succeed())
		Eventually(ctx, lookUp(infra.Client, before["cut-off"].VMI)).Should(beNotFound())

		lastWrite := func() ([]byte, error) {
			file := must(os.Open(volumes["cut-off"].File))
			defer file.Close()
			return io.ReadAll(io.LimitReader(file, 8192))
		}
		Eventually(ctx, lastWrite).ShouldNot(Equal(must(lastWrite())), "the guest goes on writing")
		Consistently(ctx, lookUp(infra.Client, before["cut-off"].VMI)).WithTimeout(3 * time.Second).Should(beNotFound())
	})

	It("a Machine's deletion frees no volume of a guest that may still write", func(ctx context.Context) {
		edit(ctx, management, before["deleted"].Machine, func(m *clusterv1.Machine) {
			m.Spec.Deletion.NodeDrainTimeoutSeconds, m.Spec.Deletion.NodeVolumeDetachTimeoutSeconds = new(int32(1)), new(int32(1))
		})
		Expect(management.Delete(ctx, before["deleted"].Machine)).To(Succeed())
		Eventually(ctx, reread(infra.Client, before["deleted"].VM)).Should(HaveField("DeletionTimestamp", Not(BeNil())))
		Expect(infra.ForceDeletePods(ctx, user.InfraNamespace, "deleted")).To(Succeed())
		Eventually(ctx, reread(infra.Client, before["deleted"].VM)).Should(HaveField("Finalizers", ConsistOf(infrav1.FencingFinalizer)))
	})

	It("no Node is tainted without proof, and the attach elsewhere names the host", func(ctx context.Context) {
		for _, name := range stranded {
			Eventually(ctx, node(name)).Should(And(report(corev1.NodeReady, corev1.ConditionUnknown), Not(beOutOfService())))
		}
		// The tenant's admin loses patience too.
		attachment := must(attachmentsOf(user, volumes["cut-off"])(ctx))[0]
		Expect(user.Client.Delete(ctx, &corev1.Pod{ObjectMeta: named(metav1.NamespaceDefault, "cut-off-0")}, client.GracePeriodSeconds(0))).To(Succeed())
		Expect(user.Client.Delete(ctx, &attachment)).To(Succeed())
		Eventually(ctx, reread(user, &attachment)).Should(HaveField("Status.DetachError", HaveValue(HaveField("Message", ContainSubstring("host cut-off is not ready")))))

		second := &storagev1.VolumeAttachment{ObjectMeta: named("", "by-hand"), Spec: attachment.Spec}
		second.Spec.NodeName = spare
		user.add(ctx, second)
		Eventually(ctx, reread(user, second)).Should(HaveField("Status.AttachError", HaveValue(HaveField("Message",
			And(ContainSubstring("host cut-off is not ready"), ContainSubstring(corev1.TaintNodeOutOfService))))))
		user.remove(ctx, second)
	})

	It("a host that comes back finds its guest, its Node and its pod as they were", func(ctx context.Context) {
		Expect(infra.Platform.ReconnectHost(ctx, "returning")).To(Succeed())
		Eventually(ctx, machine("returning")).Should(HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", infrav1.FencedCondition)))))
		after := must(user.AwaitMachine(ctx, "returning"))
		Expect(after.VMI.UID).To(Equal(before["returning"].VMI.UID))
		Expect(after.VM.Spec.RunStrategy).To(HaveValue(Equal(kubevirtv1.RunStrategyAlways)))
		Expect(after.VM.Finalizers).NotTo(ContainElement(infrav1.FencingFinalizer))
		Expect(user.AwaitStatefulPod(ctx, "returning", "returning")).To(Succeed())
	})

	It("the proofs come: a taint, one for a moment, a reboot, and an operator's word for a deleted Node", func(ctx context.Context) {
		for _, host := range []string{"cut-off", "dead", "deleted", "unlisted"} {
			Expect(infra.Platform.PowerOffHost(ctx, host)).To(Succeed())
		}
		for _, host := range []string{"cut-off", "deleted", "dead"} {
			Expect(infra.SetOutOfService(ctx, host, true)).To(Succeed())
		}
		Expect(infra.SetOutOfService(ctx, "dead", false)).To(Succeed())
		edit(ctx, infra.Client, before["rebooted"].Host, func(host *corev1.Node) { host.Spec.Unschedulable = true })
		Expect(infra.Simulator().RebootHost(ctx, "rebooted")).To(Succeed())
		Expect(infra.Client.Delete(ctx, before["unlisted"].Host)).To(Succeed())
		word := infrav1.FencedAnnotation + "=" + string(before["unlisted"].VMI.UID)
		Eventually(ctx, machine("unlisted")).Should(awaitFencing(infrav1.ReasonHostDeleted, word))
		edit(ctx, management, before["unlisted"].KubevirtMachine, func(m *infrav1.KubevirtMachine) {
			m.Annotations[infrav1.FencedAnnotation] = string(before["unlisted"].VMI.UID)
		})

		for name, proof := range map[string]string{"dead": infrav1.ReasonHostOutOfService, "rebooted": infrav1.ReasonHostRebooted, "unlisted": infrav1.ReasonVouchedFor} {
			Eventually(ctx, machine(name)).Should(beFenced(proof))
			Eventually(ctx, node(name)).Should(beOutOfService())
		}
	})

	It("pods move with their bytes, though their VMs cannot start again", func(ctx context.Context) {
		for _, name := range []string{"crashed", "stopped"} {
			Eventually(ctx, machine(name)).Should(beFenced(infrav1.ReasonGuestEnded))
			Eventually(ctx, node(name)).Should(beOutOfService())
		}
		for _, name := range []string{"dead", "rebooted", "unlisted", "crashed", "stopped", "deleted"} {
			expectToMove(ctx, name)
		}
		Eventually(ctx, lookUp(management, before["deleted"].Machine)).Should(beNotFound())
	})

	It("a fenced guest's VM starts on another host, and its Node loses Berth's taint and no other", func(ctx context.Context) {
		after := must(user.AwaitMachine(ctx, "cut-off"))
		Expect(after.Host.Name).NotTo(Equal("cut-off"))
		Expect(after.VM.Spec.RunStrategy).To(HaveValue(Equal(kubevirtv1.RunStrategyAlways)))
		Eventually(ctx, node("cut-off")).ShouldNot(beOutOfService())

		own := corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "the-tenants", Effect: corev1.TaintEffectNoSchedule}
		edit(ctx, user.Client, must(node("rebooted")(ctx)), func(n *corev1.Node) { n.Spec.Taints = append(n.Spec.Taints, own) })
		Expect(user.Uncordon(ctx, "rebooted")).To(Succeed())
		Eventually(ctx, node("rebooted")).Should(And(report(corev1.NodeReady, corev1.ConditionTrue), Not(beOutOfService()), HaveField("Spec.Taints", ContainElement(own))))
	})

	It("a worker that has restarted blank is reported, gives up its pod, and is replaced", func(ctx context.Context) {
		Eventually(ctx, machine(before["blank"].VM.Name)).Should(haveCondition(clusterv1.ReadyCondition, metav1.ConditionFalse, infrav1.ReasonRestartedBlank))
		expectToMove(ctx, "blank")
		Eventually(ctx, lookUp(management, before["blank"].Machine)).WithTimeout(vms.BlankGrace + theLab.Timeout).Should(beNotFound())
		must(user.AwaitMachines(ctx, 1, lab.InDeployment("blank")))
	})
})

var _ = It("The CSI controller's standby takes over from a pod whose host has died unnoticed", Label("failure"), func(ctx context.Context) {
	infra := theLab.Management
	addHosts(ctx, infra, "first", "second")
	cluster := hostedCluster(ctx, lab.ClusterSpec{Name: "standby"})
	Expect(cluster.AddMachine(ctx, "worker", lab.Worker{})).To(Succeed())
	Expect(cluster.StartDriverWithStandby(ctx)).To(Succeed())
	Expect(cluster.AwaitDriver(ctx)).To(Succeed())
	host := must(cluster.AwaitLeadingDriver(ctx, 2)).Spec.NodeName

	Expect(infra.Platform.PowerOffHost(ctx, host)).To(Succeed())
	DeferCleanup(infra.Simulator().RebootHost, host)

	Eventually(ctx, cluster.DriverPods).Should(ConsistOf(HaveField("Spec.NodeName", Not(Equal(host)))))
	must(cluster.AddVolume(ctx, "after", storage.Replicated, ""))
})
