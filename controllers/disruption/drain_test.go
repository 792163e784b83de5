package disruption_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

// pod runs a Pod on the Node, in a namespace of its own. It goes as soon as it is evicted.
func (m *member) pod(meta metav1.ObjectMeta) *corev1.Pod {
	meta.Namespace, meta.Name = m.Tenant.Namespace(m.T), "app"
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: m.node.Name, Containers: []corev1.Container{{Name: "app", Image: "app"}}, TerminationGracePeriodSeconds: new(int64(0)),
	}}
	m.Tenant.Create(m.T, pod)
	m.setPodReady(pod, corev1.ConditionTrue)
	return pod
}

func (m *member) setPodReady(pod *corev1.Pod, status corev1.ConditionStatus) {
	m.Edit(m.Tenant, pod, func() {
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
	})
}

func (m *member) guardedPod() (*corev1.Pod, *policyv1.PodDisruptionBudget) {
	pod := m.pod(metav1.ObjectMeta{})
	budget := &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: "quorum"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}, MinAvailable: new(intstr.FromInt32(1))},
	}
	m.Tenant.Create(m.T, budget)
	m.Edit(m.Tenant, budget, func() {
		budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, CurrentHealthy: 1, DesiredHealthy: 1, ExpectedPods: 1}
	})
	return pod, budget
}

var staticPod = metav1.ObjectMeta{Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}}

func TestAVMThatCannotMigrateIsDrainedRestartedAndUncordoned(t *testing.T) {
	m := setup(t, defaults).add("m", bridged)
	plain := m.pod(metav1.ObjectMeta{})
	guarded, budget := m.guardedPod()
	staying := []*corev1.Pod{
		m.pod(*staticPod.DeepCopy()),
		m.pod(metav1.ObjectMeta{Labels: map[string]string{clusterv1.PodDrainLabel: "skip"}}),
		m.pod(metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "cni", UID: "1", Controller: new(true)}}}),
	}
	m.evict()
	m.AwaitGone(m.Tenant, plain)
	m.await(infrav1.ReasonDraining, "no masquerade", guarded.Namespace+"/app", "budget quorum")
	m.Expect(m.cordoned()).To(BeTrue())
	m.Expect(m.Exists(m.infra, m.vmi)).To(BeTrue())

	m.Delete(m.Tenant, budget)
	m.startAgain()
	m.Expect(m.Exists(m.Tenant, guarded)).To(BeFalse())
	m.await(infrav1.ReasonRestarting, "to be ready again")
	m.Expect(m.cordoned()).To(BeTrue(), "the Node's Ready is from before the restart")

	m.rejoin()
	m.await(infrav1.ReasonRestarted, "host-a")
	m.expectUndisturbed()
	m.Expect(m.node.Annotations).NotTo(HaveKey(infrav1.CordonAnnotation))
	m.Expect(m.migrations()).To(BeEmpty())
	for _, pod := range staying {
		m.Expect(m.Exists(m.Tenant, pod)).To(BeTrue())
	}
}

func TestABudgetDelaysTheRestartOnlyUntilTheTimeout(t *testing.T) {
	m := setup(t, infrav1.EvacuationPolicy{DrainTimeoutSeconds: new(int32(0))}).add("m", bridged)
	guarded, _ := m.guardedPod()
	m.evict()
	m.await(infrav1.ReasonDraining, "budget quorum")
	m.setPolicy(infrav1.EvacuationPolicy{DrainTimeoutSeconds: new(int32(1))})
	m.completeRestart()
	m.Expect(m.Exists(m.Tenant, guarded)).To(BeTrue())
}

func TestTimeInAPauseDoesNotCountAgainstTheDrain(t *testing.T) {
	m := setup(t, defaults).add("m", bridged)
	m.guardedPod()
	m.Edit(m.Management, m.machine, func() {
		m.machine.Annotations[clusterv1.PausedAnnotation] = ""
		record.Evacuation{Instance: m.vmi.UID, Host: "host-a", Step: record.Draining, Since: metav1.NewMicroTime(time.Now().Add(-time.Hour))}.Write(m.machine)
		m.machine.Status.Conditions = []metav1.Condition{
			{Type: clusterv1.PausedCondition, Status: metav1.ConditionFalse, Reason: clusterv1.NotPausedReason, LastTransitionTime: metav1.Now()},
		}
	})
	m.evict()
	m.Edit(m.Management, m.machine, func() { delete(m.machine.Annotations, clusterv1.PausedAnnotation) })
	m.await(infrav1.ReasonDraining, "budget quorum")
}

func TestSomebodyElsesCordonStays(t *testing.T) {
	m := setup(t, neverMigrate).add("m", func(m *member) { m.node.Spec.Unschedulable = true })
	m.evict()
	m.completeRestart()
	m.Expect(m.cordoned()).To(BeTrue())
}

func TestTheCordonIsLiftedWhenNoRestartIsNeededAfterAll(t *testing.T) {
	f := setup(t, infrav1.EvacuationPolicy{LiveMigration: infrav1.LiveMigrationNever, MaxUnavailable: new(int32(2))})
	moved, reprieved := f.add("moved"), f.add("reprieved", bridged)
	for _, m := range []*member{moved, reprieved} {
		m.guardedPod()
		m.evict()
		m.await(infrav1.ReasonDraining, "budget quorum")
	}
	moved.moveTo("host-b")
	moved.await(infrav1.ReasonMigrated)
	moved.expectUndisturbed()
	f.setPolicy(infrav1.EvacuationPolicy{LiveMigration: infrav1.LiveMigrationRequired})
	reprieved.await(infrav1.ReasonMigrationRequired)
	reprieved.expectUndisturbed()
}

func TestTheCordonOfAMachineThatIsBeingDeletedStays(t *testing.T) {
	m := setup(t, neverMigrate).add("m", func(m *member) { m.owner.Finalizers = []string{clusterv1.MachineFinalizer} })
	m.evict()
	m.startAgain()
	m.Delete(m.Management, m.owner)
	m.await(clusterv1.DeletingReason)
	m.Expect(m.cordoned()).To(BeTrue())
}

func TestARestartWaitsForAVolumeThatCannotFollowToBeDetached(t *testing.T) {
	f := setup(t, defaults)
	claim := f.BoundClaim(f.infra, f.infraNamespace, "local", corev1.ReadWriteMany, corev1.LabelTopologyZone, "a")
	m := f.add("m", with(controllertest.ClaimVolume(claim, true)))
	m.evict()
	m.await(infrav1.ReasonDraining, "detach disk "+claim)
	m.Edit(m.infra, m.vmi, func() { m.vmi.Spec.Volumes = nil })
	m.completeRestart()
}

func TestMachineDrainRulesSparePodsAndOrderTheRest(t *testing.T) {
	m := setup(t, defaults).add("m", bridged)
	pods := map[string]*corev1.Pod{}
	for name, how := range map[string]clusterv1.MachineDrainRuleDrainConfig{
		"spared": {Behavior: clusterv1.MachineDrainRuleDrainBehaviorSkip}, "last": {Behavior: clusterv1.MachineDrainRuleDrainBehaviorDrain, Order: new(int32(1))},
	} {
		labels := map[string]string{"app": name}
		pods[name] = m.pod(metav1.ObjectMeta{Labels: labels})
		m.Management.Create(t, &clusterv1.MachineDrainRule{ObjectMeta: m.Meta(name), Spec: clusterv1.MachineDrainRuleSpec{
			Drain: how, Pods: []clusterv1.MachineDrainRulePodSelector{{Selector: &metav1.LabelSelector{MatchLabels: labels}}},
		}})
	}
	_, budget := m.guardedPod()
	m.evict()
	m.await(infrav1.ReasonDraining, "Pods to go (2)", "budget quorum")
	m.Expect(m.Exists(m.Tenant, pods["last"])).To(BeTrue())

	m.Delete(m.Tenant, budget)
	m.completeRestart()
	m.Expect(m.Exists(m.Tenant, pods["last"])).To(BeFalse())
	m.Expect(m.Exists(m.Tenant, pods["spared"])).To(BeTrue())
}
