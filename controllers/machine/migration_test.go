package machine_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

func (f *fixture) editVMI(change func(*kubevirtv1.VirtualMachineInstanceStatus)) {
	f.T.Helper()
	f.Edit(f.infra, f.vmi, func() { change(&f.vmi.Status) })
}

func (f *fixture) kubeVirtSays(status corev1.ConditionStatus, reason, message string) {
	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.Conditions = append(vmi.Conditions[:1], kubevirtv1.VirtualMachineInstanceCondition{
			Type: kubevirtv1.VirtualMachineInstanceIsMigratable, Status: status, Reason: reason, Message: message,
		})
	})
}

// plug hot-plugs a bound claim, which serves the tenant's claim shop/db.
func (f *fixture) plug(mode corev1.PersistentVolumeAccessMode, zones ...string) string {
	claim := f.BoundClaim(f.infra, f.vm.Namespace, "old", mode, corev1.LabelTopologyZone, zones...)
	volume := controllertest.Volume(f.Unique("tenant"), mode)
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: infrav1.CSIDriverName, VolumeHandle: claim}
	volume.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "shop", Name: "db"}
	f.Tenant.Create(f.T, volume)
	f.Edit(f.infra, f.vmi, func() { f.vmi.Spec.Volumes = append(f.vmi.Spec.Volumes, controllertest.ClaimVolume(claim, true)) })
	return claim
}

func (f *fixture) awaitStatus(field string, want any) {
	f.T.Helper()
	f.Eventually(controllertest.Read(f.Fixture, f.Management, f.machine)).Should(HaveField("Status."+field, want))
}

func TestTheTenantClaimThatBlocksMigrationIsNamed(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.join()
	f.kubeVirtSays(corev1.ConditionTrue, "", "")
	f.await(infrav1.VMLiveMigratableCondition, infrav1.ReasonMigratable)

	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.NodeName = "host-b"
		said := &vmi.Conditions[1]
		said.Status, said.Reason, said.Message = corev1.ConditionFalse, "DisksNotLiveMigratable", "Unable to determine if PVC new is shared"
	})
	f.awaitStatus("Host", "host-b")
	f.Expect(meta.IsStatusConditionTrue(f.machine.Status.Conditions, infrav1.VMLiveMigratableCondition)).To(BeTrue(), "an attach flapped it")

	claim := f.plug(corev1.ReadWriteOnce)
	f.await(infrav1.VMLiveMigratableCondition, "DisksNotLiveMigratable", "tenant claim shop/db", claim, "class old")
	f.Expect(f.machine.Status.Ready).To(BeTrue())
}

func TestAVolumeThatCannotFollowTheVMIsReportedUntilItGoes(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.join()
	claim := f.plug(corev1.ReadWriteMany, "a", "b")
	f.await(infrav1.VolumesFollowVMCondition, infrav1.ReasonVolumeConfined, "shop/db", claim)

	f.Edit(f.infra, f.vmi, func() { f.vmi.Spec.Volumes = f.vm.Spec.Template.Spec.Volumes })
	f.await(infrav1.VolumesFollowVMCondition, infrav1.ReasonVolumesFollow)
}

func TestAMachineFollowsAMigrationWithoutAFlap(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot(kubevirtv1.VirtualMachineInstanceNetworkInterface{Name: "default", IP: "192.0.2.1"})

	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{SourceNode: "host-a", TargetNode: "host-b"}
	})
	f.awaitStatus("LastMigration", Equal(&infrav1.Migration{Phase: infrav1.MigrationRunning, SourceHost: "host-a", TargetHost: "host-b"}))

	// In the future, so that the gap is brief however slowly the test runs.
	soon := metav1.NewTime(time.Now().Add(time.Hour))
	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.NodeName, vmi.Interfaces = "host-b", nil
		vmi.MigrationState.Completed, vmi.MigrationState.EndTimestamp = true, &soon
		vmi.Conditions[0].Status, vmi.Conditions[0].LastTransitionTime = corev1.ConditionFalse, soon
	})
	f.awaitStatus("Host", "host-b")
	f.Expect(f.machine.Status.LastMigration.Phase).To(Equal(infrav1.MigrationSucceeded))
	f.Expect(meta.IsStatusConditionTrue(f.machine.Status.Conditions, clusterv1.ReadyCondition)).To(BeTrue())
	f.Expect(f.machine.Status.Addresses).To(ContainElement(HaveField("Address", "192.0.2.1")))

	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", IP: "192.0.2.2"}}
	})
	f.awaitStatus("Addresses", And(ContainElement(HaveField("Address", "192.0.2.2")), Not(ContainElement(HaveField("Address", "192.0.2.1")))))
}

func TestAGapThatLastsIsReportedWithoutAnotherEvent(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.join()
	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.Conditions[0].Status, vmi.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(time.Now().Add(-27*time.Second))
	})
	f.await(clusterv1.ReadyCondition, infrav1.ReasonVMNotReady)
}

func TestTheLastMigrationOutlivesItsVMI(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.editVMI(func(vmi *kubevirtv1.VirtualMachineInstanceStatus) {
		vmi.MigrationState = &kubevirtv1.VirtualMachineInstanceMigrationState{Completed: true, Failed: true, FailureReason: "no route"}
	})
	failed := &infrav1.Migration{Phase: infrav1.MigrationFailed, Message: "no route"}
	f.awaitStatus("LastMigration", Equal(failed))
	f.Delete(f.infra, f.vmi)
	f.awaitStatus("Ready", false)
	f.Expect(f.machine.Status.LastMigration).To(Equal(failed))
}

func TestSettingsThatKeepVolumesOutAreReportedUntilTheyGo(t *testing.T) {
	f := setup(t)
	f.create()
	f.boot()
	f.Expect(meta.FindStatusCondition(f.machine.Status.Conditions, infrav1.VolumesHotpluggableCondition)).To(BeNil())

	f.Edit(f.infra, f.vm, func() { f.vm.Spec.UpdateVolumesStrategy = new(kubevirtv1.UpdateVolumesStrategyMigration) })
	f.await(infrav1.VolumesHotpluggableCondition, infrav1.ReasonUpdateVolumesStrategy, "HotplugVolumes")
	f.Edit(f.infra, f.vm, func() { f.vm.Spec.UpdateVolumesStrategy = nil })
	f.await(infrav1.VolumesHotpluggableCondition, infrav1.ReasonHotpluggable)

	f.Edit(f.infra, f.vmi, func() { f.vmi.Spec.Domain.Devices.DisableHotplug = true })
	f.await(infrav1.VolumesHotpluggableCondition, infrav1.ReasonHotplugDisabled, "disableHotplug")
	f.Expect(f.machine.Status.Ready).To(BeTrue())
}
