package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apitypes "k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// slowRestart is the longest that Berth itself waits in one: for two heartbeats of virt-handler, and for the guest to join.
const slowRestart = 5*time.Minute + vms.BlankGrace

// silenceNode has a Node without a kubelet look as if its tenant had noticed that so long ago.
func silenceNode(ctx context.Context, tenant client.Client, node string, age time.Duration) error {
	since := metav1.NewTime(time.Now().Add(-age))
	condition := must(json.Marshal(corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastHeartbeatTime: since, LastTransitionTime: since}))
	return tenant.Status().Patch(ctx, &corev1.Node{ObjectMeta: named("", node)},
		client.RawPatch(apitypes.StrategicMergePatchType, fmt.Appendf(nil, `{"status": {"conditions": [%s]}}`, condition)))
}

// loseHost cuts a host off, and returns once Berth doubts the guests of these machines.
func loseHost(ctx context.Context, cluster *lab.Cluster, host string, machines ...lab.Machine) {
	GinkgoHelper()
	Expect(cluster.Infra.Platform.CutOffHost(ctx, host)).To(Succeed())
	Expect(hosts.MarkSilent(ctx, cluster.Infra.Client, host)).To(Succeed())
	for _, m := range machines {
		Eventually(ctx, kubevirtMachine(cluster, m.VM.Name)).Should(awaitFencing(infrav1.ReasonHostNotReady, "host "+host))
	}
}

func onEither(names ...string) func(*kubevirtv1.VirtualMachineSpec) {
	return func(vm *kubevirtv1.VirtualMachineSpec) {
		lab.Preferring(names[0])(vm)
		vm.Template.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: names}},
		}}}
	}
}

var _ = Describe("The shipped health check of the workers", Label("failure"), Ordered, func() {
	var (
		cluster *lab.Cluster
		tenant  client.Client
		shipped []clusterv1.MachineHealthCheck
		check   *clusterv1.MachineHealthCheck
		idle    []*clusterv1.MachineHealthCheck
		pace    clusterv1.MachineDeploymentRemediationSpec
		// A zone is the hosts rack, with as many workers as the check replaces, and single, with one more.
		single       lab.Machine
		rack         []lab.Machine
		limit, total int
		timeout      time.Duration
	)
	generate := func(ctx context.Context, flavor string) []byte {
		return must(theLab.Generate(ctx, lab.ClusterSpec{Name: "checked"}, lab.Template{Flavor: flavor}))
	}
	workersOf := func(ctx context.Context, deployment string, count int) []lab.Machine {
		return must(cluster.AwaitMachines(ctx, count, lab.InDeployment(deployment)))
	}
	// Cluster API counts a machine as unhealthy from when any of the check's timeouts begins to run for it.
	countHealthy := func(healthy int) types.GomegaMatcher {
		return And(HaveField("Status.ExpectedMachines", HaveValue(BeEquivalentTo(total))), HaveField("Status.CurrentHealthy", HaveValue(BeEquivalentTo(healthy))))
	}
	// judge has Cluster API apply the check once. It looks at one object only every 15 s, so each time an idle one takes the part.
	judge := func(ctx context.Context) *clusterv1.MachineHealthCheck {
		GinkgoHelper()
		once := idle[0]
		idle = idle[1:]
		edit(ctx, management, once, func(once *clusterv1.MachineHealthCheck) { once.Spec = *check.Spec.DeepCopy() })
		defer remove(ctx, management, once)
		Eventually(ctx, reread(management, once)).Should(HaveField("Status.ObservedGeneration", once.Generation))
		return must(reread(management, once)(ctx))
	}
	beSpared := func() types.GomegaMatcher {
		return And(HaveField("DeletionTimestamp", BeNil()), HaveField("Annotations", Not(HaveKey(clusterv1.RemediateMachineAnnotation))),
			HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", clusterv1.MachineOwnerRemediatedCondition)))))
	}
	// silence backdates Nodes until Cluster API has seen it, as the last word of a guest that is ending may come later.
	silence := func(ctx context.Context, age time.Duration, machines ...lab.Machine) {
		GinkgoHelper()
		Eventually(ctx, func(ctx context.Context) (seen []*metav1.Condition) {
			for _, m := range machines {
				Expect(silenceNode(ctx, tenant, m.Node.Name, age)).To(Succeed())
				seen = append(seen, conditions.Get(must(reread(management, m.Machine)(ctx)), clusterv1.MachineNodeReadyCondition))
			}
			return seen
		}).Should(HaveEach(HaveField("Status", metav1.ConditionUnknown)))
	}

	BeforeAll(func(ctx context.Context) {
		manifest := generate(ctx, "")
		shipped, pace = objectsOf[clusterv1.MachineHealthCheck](manifest), objectsOf[clusterv1.MachineDeployment](manifest)[0].Spec.Remediation
		check = shipped[0].DeepCopy()
		Expect(check.Name).To(Equal("checked-workers"))
		limit = check.Spec.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo.IntValue()
		total = limit + 3
		unknown := slices.IndexFunc(check.Spec.Checks.UnhealthyNodeConditions, func(c clusterv1.UnhealthyNodeCondition) bool { return c.Status == corev1.ConditionUnknown })
		timeout = time.Duration(*check.Spec.Checks.UnhealthyNodeConditions[unknown].TimeoutSeconds) * time.Second

		addHosts(ctx, theLab.Management, "migrating", "restarting", "refuge", "single", "rack")
		edit(ctx, theLab.Management.Client, &corev1.Node{ObjectMeta: named("", "refuge")}, func(host *corev1.Node) { host.Spec.Unschedulable = true })
		cluster = hostedCluster(ctx, lab.ClusterSpec{Name: "checked"})
		DeferCleanup(func(ctx context.Context) {
			for _, host := range []string{"single", "rack"} {
				Expect(cluster.Infra.Simulator().RebootHost(ctx, host)).To(Succeed())
			}
		})
		tenant = must(cluster.AwaitTenant(ctx)).Client
		for i := range 4 {
			idle = append(idle, &clusterv1.MachineHealthCheck{ObjectMeta: named(cluster.Namespace, fmt.Sprint("idle-", i)), Spec: clusterv1.MachineHealthCheckSpec{
				ClusterName: cluster.Name, Selector: metav1.LabelSelector{MatchLabels: lab.InDeployment("none")},
			}})
			Expect(management.Create(ctx, idle[i])).To(Succeed())
		}
		for name, change := range map[string]func(*kubevirtv1.VirtualMachineSpec){
			"migrating":  func(vm *kubevirtv1.VirtualMachineSpec) { lab.Preferring("migrating")(vm); masquerade(vm) },
			"restarting": onEither("restarting", "refuge"),
			"single":     lab.PinnedTo("single"),
			"rack":       lab.PinnedTo("rack"),
		} {
			replicas := 1
			if name == "rack" {
				replicas = limit
			}
			Expect(cluster.AddDeployment(ctx, name, int32(replicas), lab.Worker{Classes: []string{storage.Replicated}, VM: change})).To(Succeed())
			edit(ctx, management, &clusterv1.MachineDeployment{ObjectMeta: named(cluster.Namespace, name)}, func(md *clusterv1.MachineDeployment) { md.Spec.Remediation = pace })
		}
		must(cluster.AwaitMachines(ctx, total, nil))
	})

	It("is the same in every flavour and in the ClusterClass, and the control plane's differs only in a limit of one", func(ctx context.Context) {
		Expect(shipped).To(HaveLen(2))
		workers, controlPlane := shipped[0].Spec, shipped[1].Spec
		Expect(controlPlane.Checks).To(Equal(workers.Checks))
		Expect(controlPlane.Remediation.TriggerIf.UnhealthyLessThanOrEqualTo.String()).To(Equal("1"))

		for _, file := range must(filepath.Glob(testenv.Path("templates", "cluster-template-*.yaml"))) {
			if strings.Contains(string(must(os.ReadFile(file))), "classRef:") {
				continue
			}
			flavor := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(file), "cluster-template-"), ".yaml")
			manifest, wanted := generate(ctx, flavor), shipped
			if flavor == "kamaji" {
				wanted = shipped[:1]
			}
			Expect(objectsOf[clusterv1.MachineHealthCheck](manifest)).To(Equal(wanted), flavor)
			Expect(objectsOf[clusterv1.MachineDeployment](manifest)).To(HaveEach(HaveField("Spec.Remediation", pace)), flavor)
		}

		class := objectsOf[clusterv1.ClusterClass](must(os.ReadFile(testenv.Path("templates", "clusterclass-berth.yaml"))))[0].Spec
		asJSON := func(value any) []byte { return must(json.Marshal(value)) }
		Expect(asJSON(class.ControlPlane.HealthCheck.Checks)).To(MatchJSON(asJSON(controlPlane.Checks)))
		Expect(asJSON(class.ControlPlane.HealthCheck.Remediation)).To(MatchJSON(asJSON(controlPlane.Remediation)))
		Expect(class.Workers.MachineDeployments).To(HaveEach(And(
			HaveField("HealthCheck.Checks", WithTransform(asJSON, MatchJSON(asJSON(workers.Checks)))),
			HaveField("HealthCheck.Remediation.TriggerIf", WithTransform(asJSON, MatchJSON(asJSON(workers.Remediation.TriggerIf)))),
			HaveField("HealthCheck.Remediation.MaxInFlight", pace.MaxInFlight))))
	})

	It("starts no timeout during a live migration, and leaves time for Berth's own restart of a VM", func(ctx context.Context) {
		migrating, restarting := workersOf(ctx, "migrating", 1)[0], workersOf(ctx, "restarting", 1)[0]
		release := cluster.Infra.Platform.HoldMigration(client.ObjectKeyFromObject(migrating.VM))
		startDrain(cluster, "migrating")
		startDrain(cluster, "restarting")
		Eventually(ctx, kubevirtMachine(cluster, migrating.VM.Name)).Should(HaveField("Status.LastMigration", HaveValue(HaveField("Phase", infrav1.MigrationRunning))))
		// The next guest has no host until the refuge is uncordoned.
		Eventually(ctx, kubevirtMachine(cluster, restarting.VM.Name)).Should(haveCondition(infrav1.EvacuatedCondition, metav1.ConditionFalse, infrav1.ReasonRestarting))
		Eventually(ctx, reread(tenant, restarting.Node)).Should(report(corev1.NodeReady, corev1.ConditionFalse))
		silence(ctx, slowRestart, restarting)

		Expect(judge(ctx)).To(countHealthy(total-1), "only the restart's timeout runs")
		for _, m := range []lab.Machine{migrating, restarting} {
			Expect(reread(management, m.Machine)(ctx)).To(beSpared())
		}
		// A guest that shuts down in order leaves its Node not ready, which has a timeout of its own.
		Expect(check.Spec.Checks.UnhealthyNodeConditions).To(HaveEach(HaveField("TimeoutSeconds", HaveValue(BeNumerically(">", slowRestart.Seconds())))))

		release()
		Expect(cluster.Uncordon(ctx, "refuge")).To(Succeed())
		Eventually(ctx, kubevirtMachine(cluster, migrating.VM.Name)).Should(haveCondition(infrav1.EvacuatedCondition, metav1.ConditionTrue, infrav1.ReasonMigrated))
		Expect(workersOf(ctx, "restarting", 1)[0].UID).To(Equal(restarting.UID))
	})

	It("replaces nothing while a zone is lost, also before the last of its workers has timed out", func(ctx context.Context) {
		single, rack = workersOf(ctx, "single", 1)[0], workersOf(ctx, "rack", limit)
		loseHost(ctx, cluster, "single", single)
		loseHost(ctx, cluster, "rack", rack...)
		silence(ctx, 0, single)
		silence(ctx, timeout, rack...)

		Expect(judge(ctx)).To(And(countHealthy(total-limit-1),
			haveCondition(clusterv1.MachineHealthCheckRemediationAllowedCondition, metav1.ConditionFalse, clusterv1.MachineHealthCheckTooManyUnhealthyReason)))
		for _, m := range rack {
			Expect(reread(management, m.Machine)(ctx)).To(And(beSpared(),
				haveCondition(clusterv1.MachineHealthCheckSucceededCondition, metav1.ConditionFalse, clusterv1.MachineHealthCheckUnhealthyNodeReason)))
		}
	})

	It("has the dead workers of one host replaced, one at a time", func(ctx context.Context) {
		Expect(cluster.Infra.Platform.ReconnectHost(ctx, "single")).To(Succeed())
		Eventually(ctx, reread(management, single.Machine)).Should(haveCondition(clusterv1.MachineNodeReadyCondition, metav1.ConditionTrue, clusterv1.MachineNodeReadyReason))

		Expect(judge(ctx)).To(countHealthy(total - limit))
		Eventually(ctx, func(ctx context.Context) (fates []string) {
			for _, m := range rack {
				fates = append(fates, conditions.GetReason(must(reread(management, m.Machine)(ctx)), clusterv1.MachineOwnerRemediatedCondition))
			}
			return fates
		}).Should(ConsistOf(append(
			slices.Repeat([]string{clusterv1.MachineSetMachineRemediationDeferredReason}, limit-1), clusterv1.MachineSetMachineRemediationMachineDeletingReason)))
		Expect(reread(management, single.Machine)(ctx)).To(beSpared())
	})

	It("has one dead worker replaced", func(ctx context.Context) {
		// The rack would count too.
		check.Spec.Selector.MatchLabels = lab.InDeployment("single")
		loseHost(ctx, cluster, "single", single)
		silence(ctx, timeout, single)
		judge(ctx)
		Eventually(ctx, reread(management, single.Machine)).Should(HaveField("DeletionTimestamp", Not(BeNil())))
	})
})
