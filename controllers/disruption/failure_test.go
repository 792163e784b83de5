package disruption_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

var withVolume = with(kubevirtv1.Volume{Name: "data", VolumeSource: kubevirtv1.VolumeSource{DataVolume: &kubevirtv1.DataVolumeSource{Name: "data", Hotpluggable: true}}})

// addOnOwnHost returns once Berth has recorded the machine's guest. The host has no zone, so no other test's VM could go there.
func (f *fixture) addOnOwnHost(changes ...func(*member)) (*member, *corev1.Node) {
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: f.Unique("host")}, Status: nodeStatus("first-boot")}
	f.infra.Create(f.T, host)
	m := f.add("m", append(changes, func(m *member) { m.vmi.Status.NodeName = host.Name })...)
	m.Eventually(controllertest.Read(f.Fixture, f.infra, m.vm)).Should(HaveField("Annotations", HaveKey(infrav1.GuestsAnnotation)))
	return m, host
}

func (m *member) fallSilent(host *corev1.Node) {
	m.Edit(m.infra, host, func() { host.Status.Conditions[0].Status = corev1.ConditionUnknown })
	m.Edit(m.infra, m.vmi, func() {
		m.vmi.Status.Conditions[0].Status, m.vmi.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(time.Now().Add(-time.Minute))
	})
	m.Edit(m.Tenant, m.node, func() { m.node.Status.Conditions[0].Status = corev1.ConditionUnknown })
}

func (m *member) crash() {
	m.Edit(m.infra, m.vmi, func() { m.vmi.Status.Phase = kubevirtv1.Failed })
	m.Delete(m.infra, m.vmi)
}

func (m *member) taint(host *corev1.Node) {
	m.Edit(m.infra, host, func() {
		host.Spec.Taints = []corev1.Taint{{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}}
	})
}

func (m *member) outOfService() bool {
	m.Expect(controllertest.Read(m.Fixture, m.Tenant, m.node)()).NotTo(BeNil())
	for _, taint := range m.node.Spec.Taints {
		if taint.Key == corev1.TaintNodeOutOfService {
			return true
		}
	}
	return false
}

func (m *member) runStrategy() (kubevirtv1.VirtualMachineRunStrategy, error) {
	m.Expect(controllertest.Read(m.Fixture, m.infra, m.vm)()).NotTo(BeNil())
	return m.vm.RunStrategy()
}

func TestADrainWaitsWhileTheHostIsSilent(t *testing.T) {
	m, host := setup(t, neverMigrate).addOnOwnHost(withVolume)
	m.fallSilent(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostNotReady, host.Name)
	m.evict()
	m.await(infrav1.ReasonWaitingForFencing, host.Name)
	m.expectUndisturbed()
	m.Expect(m.outOfService()).To(BeFalse())
	m.Expect(m.Metric("berth_machine_waiting_for_fencing", host.Name)).To(Equal(1.0))

	m.taint(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostOutOfService, host.Name)
	m.Eventually(m.outOfService).Should(BeTrue())
	m.Expect(m.Metric("berth_machine_waiting_for_fencing", host.Name)).To(BeZero())
}

func TestATaintThatCameAndWentDuringAPauseIsProofForTheMovedMachine(t *testing.T) {
	f := setup(t, defaults)
	m, host := f.addOnOwnHost(withVolume)
	f.add("neighbour") // It keeps the caches open while the machine is away.
	m.fallSilent(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostNotReady)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })

	// A move gives the machine another UID and no status.
	m.Delete(m.Management, m.machine)
	m.Delete(m.infra, m.vmi)
	m.taint(host)
	m.Edit(m.infra, host, func() { host.Spec.Taints = nil })
	m.machine.UID, m.machine.ResourceVersion, m.machine.Status = "", "", infrav1.KubevirtMachineStatus{}
	m.Management.Create(t, m.machine)
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = nil })

	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostOutOfService)
	m.Eventually(m.runStrategy).Should(Equal(kubevirtv1.RunStrategyAlways))
}

func TestASuccessorIsStoppedBeforeItStartsOnTheVolumesOfAGuestThatMayWrite(t *testing.T) {
	m, _ := setup(t, defaults).addOnOwnHost(func(m *member) {
		withVolume(m)
		m.vm.Spec.Template.Spec.Volumes, m.vm.Spec.RunStrategy, m.vm.Spec.Running = m.vmi.Spec.Volumes, nil, new(true) // As in old templates.
	})
	m.Delete(m.infra, m.vmi)
	next := &kubevirtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: m.vm.Namespace, Name: m.vm.Name, Labels: m.vm.Labels}, Spec: m.vmi.Spec}
	m.infra.Create(t, next)

	m.AwaitGone(m.infra, next)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonEndUnconfirmed)
	m.Expect(m.runStrategy()).To(Equal(kubevirtv1.RunStrategyManual))
	m.Expect(m.vm.Finalizers).To(ConsistOf(infrav1.FencingFinalizer))
}

func TestAVMThatIsStoppedWhileItWaitsForFencingStaysStopped(t *testing.T) {
	m, host := setup(t, defaults).addOnOwnHost(withVolume)
	m.fallSilent(host)
	m.Eventually(m.runStrategy).Should(Equal(kubevirtv1.RunStrategyManual))
	m.Edit(m.infra, m.vm, func() { m.vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyHalted) })
	m.taint(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostOutOfService)
	m.Expect(m.runStrategy()).To(Equal(kubevirtv1.RunStrategyHalted))
	m.Expect(m.vm.Finalizers).To(BeEmpty())
}

func TestACredentialWithoutHostsSaysSoAndTakesTheOperatorsWordOnce(t *testing.T) {
	f := setup(t, defaults)
	f.useCAPKCredential()
	m, host := f.addOnOwnHost(withVolume)
	m.fallSilent(host)
	m.taint(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostUnknown, host.Name, "may not list and watch nodes", string(m.vmi.UID))
	m.Expect(m.outOfService()).To(BeFalse())

	m.Edit(m.Management, m.machine, func() { m.machine.Annotations[infrav1.FencedAnnotation] = string(m.vmi.UID) })
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonVouchedFor)
	m.Eventually(m.outOfService).Should(BeTrue())
	m.Eventually(controllertest.Read(m.Fixture, m.Management, m.machine)).Should(HaveField("Annotations", Not(HaveKey(infrav1.FencedAnnotation))))
}

func TestTheTaintGoesOnceTheKubeletReportsThoughItsNodeIsNotReady(t *testing.T) {
	m, _ := setup(t, defaults).addOnOwnHost(withVolume)
	m.crash()
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonGuestEnded)
	m.Expect(m.outOfService()).To(BeFalse(), "its Node is still Ready")
	m.Edit(m.Tenant, m.node, func() { m.node.Status.Conditions[0].Status = corev1.ConditionUnknown })
	m.Eventually(m.outOfService).Should(BeTrue())

	m.startAgain()
	m.Edit(m.Tenant, m.node, func() {
		m.node.Status.Conditions[0].Status, m.node.Status.Conditions[0].LastHeartbeatTime = corev1.ConditionFalse, metav1.NewTime(time.Now().Add(time.Minute))
	})
	m.Eventually(m.outOfService).Should(BeFalse())
	m.awaitNoFencing()
	m.Expect(m.runStrategy()).To(Equal(kubevirtv1.RunStrategyAlways))
	m.Expect(record.ReadGuests(m.vm)).To(HaveField("All", ConsistOf(HaveField("Instance", m.vmi.UID))))
}

func TestAWorkerThatRestartsBlankIsReplacedUnlessItJoinsAgain(t *testing.T) {
	m, _ := setupIn(env.SerialFixture(t), defaults).addOnOwnHost(containerDisk)
	m.crash()
	m.startAgain()
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonGuestEnded)
	m.Expect(m.markedForRemediation()).To(BeFalse())

	m.Skip(vms.BlankGrace, m.machine)
	m.Eventually(m.markedForRemediation).Should(BeTrue())

	m.Edit(m.Tenant, m.node, func() { m.node.Status.Conditions[0].LastHeartbeatTime = metav1.NewTime(time.Now().Add(time.Minute)) })
	m.Eventually(m.markedForRemediation).Should(BeFalse())
}

func TestARecordOfALaterReleaseIsLeftAlone(t *testing.T) {
	const later = `{"version": 2}`
	m := setup(t, defaults).add("m", func(m *member) { m.vm.Annotations = map[string]string{infrav1.GuestsAnnotation: later} })
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonInvalidRecord, "version 2")
	m.Expect(controllertest.Read(m.Fixture, m.infra, m.vm)()).To(HaveField("Annotations", HaveKeyWithValue(infrav1.GuestsAnnotation, later)))

	m.Edit(m.infra, m.vm, func() { delete(m.vm.Annotations, infrav1.GuestsAnnotation) })
	m.awaitNoFencing()
}

func (m *member) awaitNoFencing() {
	m.T.Helper()
	m.Eventually(controllertest.Read(m.Fixture, m.Management, m.machine)).Should(HaveField("Status.Conditions", Not(ContainElement(HaveField("Type", infrav1.FencedCondition)))))
}

func TestACredentialThatIsGrantedHostsSeesTheTaint(t *testing.T) {
	f := setup(t, defaults)
	user := f.useCAPKCredential()
	m, host := f.addOnOwnHost(withVolume)
	m.fallSilent(host)
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostUnknown, "grant that")
	m.taint(host)
	f.Infra.Grant(t, user, corev1.GroupName, "nodes", "list", "watch")
	m.Await(m.machine, infrav1.FencedCondition, infrav1.ReasonHostOutOfService)
}
