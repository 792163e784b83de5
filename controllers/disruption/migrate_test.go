package disruption_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func TestAnEvictedVMMigratesEachTime(t *testing.T) {
	m := setup(t, defaults).add("m", containerDisk)
	for _, hosts := range [][2]string{{"host-a", "host-b"}, {"host-b", "host-a"}} {
		m.evict()
		migration := m.awaitMigration()
		m.Expect(migration.Spec).To(Equal(kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: m.vmi.Name}))
		m.Edit(m.infra, migration, func() { migration.Status.Phase = kubevirtv1.MigrationSucceeded })
		m.await(infrav1.ReasonMigrating, hosts[0], migration.Name, "Succeeded")
		m.moveTo(hosts[1])
		m.await(infrav1.ReasonMigrated, hosts[0])
	}
	m.Expect(m.migrations()).To(HaveLen(2))
	m.expectUndisturbed()

	m.Edit(m.Management, m.machine, func() { m.machine.Status.Conditions = nil })
	m.await(infrav1.ReasonMigrated, "host-b")
}

func TestAMigrationStaysWithinReachOfHotpluggedVolumes(t *testing.T) {
	f := setup(t, defaults)
	claim := f.BoundClaim(f.infra, f.infraNamespace, "old", corev1.ReadWriteMany, corev1.LabelTopologyZone, "a", "c")
	m := f.add("m", with(controllertest.ClaimVolume(claim, true)))
	m.evict()
	m.Expect(m.awaitMigration().Spec.AddedNodeSelector).To(Equal(map[string]string{corev1.LabelTopologyZone: "c"}))
}

func TestSomebodyElsesMigrationGoesFirstAndIsNeverCancelled(t *testing.T) {
	m := setup(t, defaults).add("m")
	theirs := &kubevirtv1.VirtualMachineInstanceMigration{ObjectMeta: m.Meta("theirs"), Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: m.vmi.Name}}
	theirs.Labels = map[string]string{kubevirtv1.MigrationSelectorLabel: m.vmi.Name}
	m.infra.Create(t, theirs)
	m.evict()
	m.await(infrav1.ReasonMigrating, "theirs")
	m.setPolicy(neverMigrate)
	m.await(infrav1.ReasonRestarting)
	m.Expect(m.migrations()).To(ConsistOf(HaveField("Name", "theirs")))
}

func TestAnAttachInProgressDelaysTheMigrationAndCausesNoRestart(t *testing.T) {
	m := setup(t, defaults).add("m", func(m *member) {
		said := &m.vmi.Status.Conditions[1]
		said.Status, said.Reason, said.Message = corev1.ConditionFalse, "DisksNotLiveMigratable", "Unable to determine if PVC new is shared"
	})
	m.evict()
	m.await(infrav1.ReasonMigrating, "PVC new")
	m.Expect(m.migrations()).To(BeEmpty())
	m.Edit(m.infra, m.vmi, func() { m.vmi.Status.Conditions = runningOn("").Conditions })
	m.awaitMigration()
	m.expectUndisturbed()
}

func TestAFailedMigrationIsTriedAgain(t *testing.T) {
	m := setup(t, defaults).add("m")
	m.evict()
	m.fail(m.awaitMigration(), "the target was busy")
	m.awaitMigration()
	m.expectUndisturbed()
	m.moveTo("host-b")
	m.await(infrav1.ReasonMigrated)
}

// failEveryAttempt fails as many migrations as are tried before anything else is.
func (m *member) failEveryAttempt(lastReason string) {
	m.T.Helper()
	m.fail(m.awaitMigration(), "first")
	m.fail(m.awaitMigration(), "second")
	m.fail(m.awaitMigration(), lastReason)
}

func TestThreeFailedMigrationsLeadToARestart(t *testing.T) {
	m := setup(t, defaults).add("m")
	m.evict()
	m.failEveryAttempt("no route to the target")
	m.completeRestart()
	m.await(infrav1.ReasonRestarted, "no route to the target")
	m.Expect(m.migrations()).To(HaveLen(3))
}

func TestAMigrationThatTimesOutIsCancelledBeforeTheDrain(t *testing.T) {
	m := setup(t, defaults).add("m")
	migration := m.enqueue()
	m.run(migration)
	m.Edit(m.infra, migration, func() { migration.Finalizers = []string{kubevirtv1.VirtualMachineInstanceMigrationFinalizer} })
	m.setPolicy(infrav1.EvacuationPolicy{MigrationTimeoutSeconds: new(int32(2))})
	m.await(infrav1.ReasonMigrating, "cancelling", "within 2s")
	m.expectUndisturbed()

	m.Edit(m.infra, migration, func() { migration.Finalizers = nil })
	m.completeRestart()
	m.Expect(m.migrations()).To(BeEmpty())
}

func TestARequiredMigrationIsTriedAgainAndNothingElse(t *testing.T) {
	m := setup(t, neverMigrate).add("m", func(m *member) { m.machine.Spec.Evacuation.LiveMigration = infrav1.LiveMigrationRequired })
	m.evict()
	m.fail(m.awaitMigration(), "no route")
	m.awaitMigration()
	m.Edit(m.infra, m.vmi, func() { bridged(m) })
	m.await(infrav1.ReasonMigrationRequired, "no masquerade")
	m.expectUndisturbed()

	m.Edit(m.Management, m.machine, func() { m.machine.Spec.Evacuation.LiveMigration = infrav1.LiveMigrationPreferred })
	m.completeRestart()
}

func TestCAPKsCredentialRestartsAndNamesThePermission(t *testing.T) {
	f := setup(t, defaults)
	f.useCAPKCredential()
	m := f.add("m", with(controllertest.ClaimVolume("unreadable", false)))
	m.evict()
	m.completeRestart()
	m.await(infrav1.ReasonRestarted, "permission", "virtualmachineinstancemigrations.kubevirt.io")

	manual := f.add("manual", func(m *member) { m.vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyManual) })
	manual.evict()
	manual.await(infrav1.ReasonPermissionDenied, "virtualmachines/restart")
	manual.Expect(manual.Exists(manual.infra, manual.vmi)).To(BeTrue())
}

func TestAWithdrawnEvictionCancelsTheMigration(t *testing.T) {
	m := setup(t, defaults).add("m")
	m.evict()
	m.awaitMigration()
	m.moveTo("host-a")
	m.await(infrav1.ReasonInterrupted)
	m.Expect(m.migrations()).To(BeEmpty())
}

func TestPausedForeignAndSelfMigratingVMsAreLeftAlone(t *testing.T) {
	f := setup(t, defaults)
	paused := f.add("paused", func(m *member) { metav1.SetMetaDataAnnotation(&m.machine.ObjectMeta, "cluster.x-k8s.io/paused", "") })
	foreign := f.add("foreign", func(m *member) { m.vmi.Labels[infrav1.MachineNamespaceLabel] = "elsewhere" })
	kubeVirts := f.add("kubevirts", func(m *member) { m.vmi.Spec.EvictionStrategy = new(kubevirtv1.EvictionStrategyLiveMigrate) })
	witness := f.add("witness")
	for _, m := range []*member{paused, foreign, kubeVirts, witness} {
		m.evict()
	}
	witness.awaitMigration()
	witness.moveTo("host-b")
	witness.await(infrav1.ReasonMigrated)
	for _, m := range []*member{paused, foreign, kubeVirts} {
		f.Expect(m.migrations()).To(BeEmpty(), m.vmi.Name)
	}

	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = new(true) })
	f.Edit(f.Management, paused.machine, func() { delete(paused.machine.Annotations, "cluster.x-k8s.io/paused") })
	f.Edit(f.Management, f.cluster, func() { f.cluster.Spec.Paused = nil })
	paused.awaitMigration()
}

func TestARecordThatCannotBeReadStopsEverything(t *testing.T) {
	m := setup(t, defaults).add("m", func(m *member) { m.machine.Annotations[infrav1.EvacuationAnnotation] = `{"version":1,"step":"Flying"}` })
	m.evict()
	m.await(infrav1.ReasonInvalidRecord, "Flying", "remove the annotation")
	m.Expect(m.migrations()).To(BeEmpty())
	m.Edit(m.Management, m.machine, func() { delete(m.machine.Annotations, infrav1.EvacuationAnnotation) })
	m.awaitMigration()
}
