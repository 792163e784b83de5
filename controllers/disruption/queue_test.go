package disruption_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
	"github.com/capi-berth/berth/internal/record"
)

type vmiMigration = kubevirtv1.VirtualMachineInstanceMigration

func (m *member) record() *record.Evacuation {
	m.Expect(controllertest.Read(m.Fixture, m.Management, m.machine)()).NotTo(BeNil())
	stored, err := record.ReadEvacuation(m.machine)
	m.Expect(err).NotTo(HaveOccurred())
	return stored
}

// age lets time pass in the current step.
func (m *member) age(by time.Duration) {
	aged := m.record()
	aged.Since = metav1.NewMicroTime(aged.Since.Add(-by))
	m.Edit(m.Management, m.machine, func() { aged.Write(m.machine) })
}

// enqueue evicts the VM, and returns its migration once that is known to be in the queue.
func (m *member) enqueue() *vmiMigration {
	m.T.Helper()
	m.evict()
	migration := m.awaitMigration()
	m.Eventually(m.record).Should(HaveField("Queued", true))
	return migration
}

// run takes a migration out of the queue.
func (m *member) run(migration *vmiMigration) {
	m.T.Helper()
	m.Edit(m.infra, migration, func() { migration.Status.Phase = kubevirtv1.MigrationRunning })
	m.await(infrav1.ReasonMigrating, "phase Running")
	m.Eventually(m.record).Should(HaveField("Queued", false))
}

func TestTheClockOfAMigrationStartsWhenItLeavesTheQueue(t *testing.T) {
	m := setup(t, defaults).add("m")
	migration := m.enqueue()
	m.age(50 * time.Minute)
	m.run(migration)
	m.Expect(m.record().Since.Time).To(BeTemporally("~", time.Now(), 10*time.Minute))
	m.expectUndisturbed()
}

func TestAQueueThatMovesIsNoReasonToRestart(t *testing.T) {
	for name, status := range map[string]kubevirtv1.VirtualMachineInstanceMigrationStatus{
		"another copies": {Phase: kubevirtv1.MigrationRunning},
		"another has just ended": {Phase: kubevirtv1.MigrationSucceeded, PhaseTransitionTimestamps: []kubevirtv1.VirtualMachineInstanceMigrationPhaseTransitionTimestamp{
			{Phase: kubevirtv1.MigrationSucceeded, PhaseTransitionTimestamp: metav1.NewTime(time.Now().Add(-5 * time.Minute))},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			m := setup(t, defaults).add("m")
			ahead := &vmiMigration{ObjectMeta: m.Meta("ahead"), Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: "another"}}
			m.infra.Create(t, ahead)
			m.Edit(m.infra, ahead, func() { ahead.Status = status })
			migration := m.enqueue()
			m.age(2 * time.Hour)
			m.Eventually(m.record).Should(And(HaveField("Queued", true), HaveField("Cause", BeEmpty()), HaveField("Since.Time", BeTemporally("~", time.Now(), time.Hour))))
			m.run(migration)
			m.expectUndisturbed()
		})
	}
}

func TestAQueueThatStandsStillIsLeftInTheEnd(t *testing.T) {
	m := setup(t, defaults).add("m")
	migration := m.enqueue()
	m.Edit(m.infra, migration, func() {
		migration.Status.Phase = kubevirtv1.MigrationPending
		migration.Status.Conditions = []kubevirtv1.VirtualMachineInstanceMigrationCondition{
			{Type: kubevirtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota, Status: corev1.ConditionTrue},
		}
	})
	m.await(infrav1.ReasonMigrating, "ResourceQuota")
	m.age(61 * time.Minute)
	m.await(infrav1.ReasonRestarting, "stayed Pending", "1h0m0s")
	m.Expect(m.migrations()).To(BeEmpty())
}

func TestTheDefaultTimeoutGrowsWithMemory(t *testing.T) {
	m := setup(t, defaults).add("m", func(m *member) {
		m.vmi.Spec.Domain.Memory = &kubevirtv1.Memory{Guest: new(resource.MustParse("8Gi"))}
	})
	m.run(m.enqueue())
	m.age(36 * time.Minute)
	m.await(infrav1.ReasonRestarting, "within 35m0s")
}
