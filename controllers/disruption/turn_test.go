package disruption_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

// awaitTurn waits until one member has the reason and all others wait for it, and returns the one and the others.
func (f *fixture) awaitTurn(members []*member, reason string) (*member, []*member) {
	f.T.Helper()
	waiting := infrav1.ReasonWaitingForWorker
	if util.IsControlPlaneMachine(members[0].owner) {
		waiting = infrav1.ReasonWaitingForPeer
	}
	var reasons []string
	f.Eventually(func(g Gomega) {
		reasons = nil
		for _, m := range members {
			g.Expect(controllertest.Read(f.Fixture, f.Management, m.machine)()).NotTo(BeNil())
			condition := meta.FindStatusCondition(m.machine.Status.Conditions, infrav1.EvacuatedCondition)
			g.Expect(condition).NotTo(BeNil())
			reasons = append(reasons, condition.Reason)
		}
		g.Expect(reasons).To(ConsistOf(append(slices.Repeat([]string{waiting}, len(members)-1), reason)))
	}).Should(Succeed())
	i := slices.Index(reasons, reason)
	return members[i], slices.Delete(slices.Clone(members), i, i+1)
}

// evictAtOnce has every worker of the manager start on a machine in the same instant.
func (f *fixture) evictAtOnce(count int, changes ...func(*member)) []*member {
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	var members []*member
	for i := range count {
		members = append(members, f.add(fmt.Sprint("m", i), changes...))
	}
	for _, m := range members {
		m.evict()
	}
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = nil })
	return members
}

func TestControlPlaneMachinesRestartOneAtATime(t *testing.T) {
	f := setup(t, infrav1.EvacuationPolicy{StableAddresses: new(true)})
	waiting := f.evictAtOnce(5, controlPlane, bridged)
	worker := f.add("worker", bridged)
	worker.evict()
	worker.completeRestart()

	for len(waiting) > 0 {
		var m *member
		m, waiting = f.awaitTurn(waiting, infrav1.ReasonRestarting)
		etcd := m.pod(*staticPod.DeepCopy())
		m.setPodReady(etcd, corev1.ConditionFalse)
		m.startAgain()
		m.rejoin()
		m.await(infrav1.ReasonRestarting, "Pod "+etcd.Namespace)
		for _, other := range waiting {
			other.expectUndisturbed()
		}
		m.setPodReady(etcd, corev1.ConditionTrue)
		m.await(infrav1.ReasonRestarted)
	}
}

func TestControlPlaneMachinesMigrateOneAtATimeEvenWithAPeerDown(t *testing.T) {
	f := setup(t, defaults)
	f.add("down", controlPlane).setReady(metav1.ConditionFalse)
	first, rest := f.awaitTurn(f.evictAtOnce(2, controlPlane), infrav1.ReasonMigrating)
	f.Expect(rest[0].migrations()).To(BeEmpty())
	first.moveTo("host-b")
	rest[0].awaitMigration()
}

func TestTheNextRemediationWaitsForTheReplacementToBeReady(t *testing.T) {
	f := setup(t, neverMigrate)
	f.addHealthCheck("all", "c", everyMachine)
	f.Edit(f.Management, f.cluster, func() {
		f.cluster.Status.ControlPlane = &clusterv1.ClusterControlPlaneStatus{DesiredReplicas: new(int32(2))}
	})
	first, rest := f.awaitTurn(f.evictAtOnce(2, controlPlane), infrav1.ReasonRemediating)
	second := rest[0]

	f.Delete(f.Management, first.machine, first.owner)
	second.await(infrav1.ReasonWaitingForPeer, "all its 2 machines")
	replacement := f.add("new")
	replacement.setReady(metav1.ConditionFalse)
	f.Edit(f.Management, replacement.owner, func() { controlPlane(replacement) })
	second.await(infrav1.ReasonWaitingForPeer, replacement.owner.Name+" to be ready")
	second.expectUndisturbed()

	replacement.setReady(metav1.ConditionTrue)
	second.await(infrav1.ReasonRemediating)
}

func TestWorkersRestartOneAtATimeAndMigrateRegardless(t *testing.T) {
	f := setup(t, defaults)
	first, waiting := f.awaitTurn(f.evictAtOnce(4, bridged), infrav1.ReasonRestarting)
	mobile := f.add("mobile")
	mobile.evict()
	mobile.awaitMigration()

	first.startAgain()
	first.await(infrav1.ReasonRestarting, "ready again")
	for _, other := range waiting {
		other.await(infrav1.ReasonWaitingForWorker, first.owner.Name, "maxUnavailable is 1")
		other.expectUndisturbed()
	}
	first.rejoin()
	_, waiting = f.awaitTurn(waiting, infrav1.ReasonRestarting)

	f.setPolicy(infrav1.EvacuationPolicy{MaxUnavailable: new(int32(2))})
	_, waiting = f.awaitTurn(waiting, infrav1.ReasonRestarting)
	waiting[0].expectUndisturbed()
}

func TestAWorkerIsReplacedOnlyOnceTheOneBeforeIsGone(t *testing.T) {
	f := setup(t, defaults)
	f.addHealthCheck("all", "c", everyMachine)
	first, rest := f.awaitTurn(f.evictAtOnce(2, bridged, containerDisk), infrav1.ReasonRemediating)
	rest[0].expectUndisturbed()
	f.Delete(f.Management, first.machine, first.owner)
	rest[0].await(infrav1.ReasonRemediating)
}
