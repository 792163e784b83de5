package sim

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// VolumeFile returns the sparse file that holds a bound claim's bytes.
func (s *Simulator) VolumeFile(ctx context.Context, claim client.ObjectKey) (string, error) {
	return s.driver.File(ctx, claim)
}

// SetFeatureGates replaces the KubeVirt object's feature gates, as an operator would.
func (s *Simulator) SetFeatureGates(ctx context.Context, gates ...string) error {
	return virt.SetFeatureGates(ctx, s.client, gates)
}

// ResetFeatureGates undoes SetFeatureGates.
func (s *Simulator) ResetFeatureGates(ctx context.Context) error {
	return s.SetFeatureGates(ctx, virt.DefaultGates()...)
}

// FailProvisioning makes new volumes of a class fail with the message, until the returned function is called.
func (s *Simulator) FailProvisioning(class, message string) (mend func()) {
	return s.driver.Fail(class, message)
}

// FailSnapshots makes the backend fail to cut snapshots of a claim, until the returned function is called.
func (s *Simulator) FailSnapshots(claim client.ObjectKey, message string) (mend func()) {
	return s.driver.FailSnapshots(claim, message)
}

// HoldMigration keeps a VM's migrations Running, until the returned function is called.
func (s *Simulator) HoldMigration(vm client.ObjectKey) (release func()) {
	return s.HoldMigrationIn(vm, kubevirtv1.MigrationRunning)
}

// HoldMigrationIn is HoldMigration for any phase. A migration that is held in Pending still gets its Pods.
func (s *Simulator) HoldMigrationIn(vm client.ObjectKey, phase kubevirtv1.VirtualMachineInstanceMigrationPhase) (release func()) {
	return s.migrations.Hold(vm, phase)
}

// FailMigration makes a VM's migrations fail where they would have finished, until the returned function is called.
func (s *Simulator) FailMigration(vm client.ObjectKey, reason string) (mend func()) {
	return s.migrations.Fail(vm, reason)
}

// Crash kills a VM's launcher, so that its VMI fails.
func (s *Simulator) Crash(ctx context.Context, vm client.ObjectKey) error {
	return s.endGuest(ctx, vm, corev1.PodFailed)
}

// PowerOff shuts a VM's guest down from within, so that its VMI succeeds.
func (s *Simulator) PowerOff(ctx context.Context, vm client.ObjectKey) error {
	return s.endGuest(ctx, vm, corev1.PodSucceeded)
}

func (s *Simulator) endGuest(ctx context.Context, vm client.ObjectKey, phase corev1.PodPhase) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var vmi kubevirtv1.VirtualMachineInstance
		if err := s.client.Get(ctx, vm, &vmi); err != nil {
			return err
		}
		var launcher corev1.Pod
		if err := s.client.Get(ctx, client.ObjectKey{Namespace: vm.Namespace, Name: virt.ActiveLauncherName(&vmi)}, &launcher); err != nil {
			return err
		}
		return hosts.Exit(ctx, s.client, &launcher, phase)
	})
}
