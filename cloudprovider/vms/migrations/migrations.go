// Package migrations moves a VM to another host, live or by a restart, and reads what decides where it can go.
package migrations

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// +kubebuilder:rbac:groups=kubevirt.io,resources=virtualmachineinstancemigrations,verbs=get;list;watch;create;delete

// Migration is one migration of a VMI, which may not exist yet.
type Migration struct {
	Infra *infracluster.Access
	VMI   *kubevirtv1.VirtualMachineInstance
	Name  string
}

// Failure is the end of a migration that left the VMI where it was.
type Failure string

func (f Failure) Error() string { return string(f) }

// Denial is the reason that there can be no migration.
type Denial string

func (d Denial) Error() string { return string(d) }

// Run starts the migration unless it exists, and returns a wait that tells its progress, a Failure or a Denial. Success shows
// in the VMI's host. Somebody else's migration goes first, as KubeVirt allows one at a time.
func (m Migration) Run(ctx context.Context, targetSelector map[string]string) error {
	all, err := m.Infra.Migrations().List(ctx, labels.SelectorFromValidatedSet(m.labels()))
	if infracluster.IsUnreadable(err) {
		return m.forbidden()
	} else if err != nil {
		return err
	}
	for _, migration := range all {
		if migration.Name == m.Name && migration.Status.Phase == kubevirtv1.MigrationFailed {
			return m.failure(migration)
		}
	}
	for _, migration := range all {
		if migration.Name == m.Name || !migration.IsFinal() {
			return progress(migration)
		}
	}
	return m.create(ctx, targetSelector)
}

func (m Migration) labels() labels.Set {
	return labels.Set{kubevirtv1.MigrationSelectorLabel: m.VMI.Name}
}

func (m Migration) create(ctx context.Context, targetSelector map[string]string) error {
	// The cache of VMIs may lag that of migrations, and a VM that somebody has just moved must not move again.
	now, err := m.Infra.VMIs().Fetch(ctx, m.VMI.Name)
	if err != nil {
		return err
	}
	if now.UID != m.VMI.UID || now.Status.NodeName != m.VMI.Status.NodeName {
		return problem.Waiting(infrav1.ReasonMigrating, "the VM has just moved")
	}
	migration := &kubevirtv1.VirtualMachineInstanceMigration{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: m.VMI.Namespace, Name: m.Name, Labels: m.labels(),
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: kubevirtv1.GroupVersion.String(), Kind: kubevirtv1.VirtualMachineInstanceGroupVersionKind.Kind, Name: m.VMI.Name, UID: m.VMI.UID,
			}},
		},
		Spec: kubevirtv1.VirtualMachineInstanceMigrationSpec{VMIName: m.VMI.Name, AddedNodeSelector: targetSelector},
	}
	switch err := m.Infra.Client().Create(ctx, migration); {
	case err == nil, apierrors.IsAlreadyExists(err):
		return progress(migration)
	case apierrors.IsForbidden(err):
		return Denial(fmt.Sprintf("the infra cluster forbids a migration: %v", err))
	default:
		// KubeVirt also refuses for reasons that pass, such as an attach in progress.
		return infracluster.Refusal(err, infrav1.ReasonRejected, "VirtualMachineInstanceMigration "+m.Name)
	}
}

func (m Migration) forbidden() error {
	return Denial(fmt.Sprintf("the infra credential needs permission to get, list, watch, create and delete "+
		"virtualmachineinstancemigrations.kubevirt.io in namespace %s", m.VMI.Namespace))
}

func progress(migration *kubevirtv1.VirtualMachineInstanceMigration) error {
	phase := string(migration.Status.Phase)
	switch {
	case slices.ContainsFunc(migration.Status.Conditions, func(c kubevirtv1.VirtualMachineInstanceMigrationCondition) bool {
		return c.Type == kubevirtv1.VirtualMachineInstanceMigrationRejectedByResourceQuota
	}) && queued(migration.Status.Phase):
		phase = "Pending, as the namespace's ResourceQuota has no room for its target Pod"
	case queued(migration.Status.Phase):
		phase = "Pending, in KubeVirt's queue or waiting for its target Pod"
	}
	return problem.Waiting(infrav1.ReasonMigrating, "VirtualMachineInstanceMigration %s is in phase %s", client.ObjectKeyFromObject(migration), phase)
}

func (m Migration) failure(migration *kubevirtv1.VirtualMachineInstanceMigration) error {
	for _, state := range []*kubevirtv1.VirtualMachineInstanceMigrationState{migration.Status.MigrationState, m.VMI.Status.MigrationState} {
		if state != nil && state.MigrationUID == migration.UID && state.FailureReason != "" {
			return Failure(fmt.Sprintf("migration %s failed: %s", m.Name, state.FailureReason))
		}
	}
	return Failure(fmt.Sprintf("migration %s failed, and its Events tell why", m.Name))
}

// Abort cancels the migration if it is unfinished, and tells whether it is over. Until then it may yet succeed.
func (m Migration) Abort(ctx context.Context) (over bool, err error) {
	migration, err := infracluster.OrNil(m.Infra.Migrations().Confirm(ctx, m.Name))
	switch {
	case infracluster.IsUnreadable(err):
		return true, nil // Run makes none that it cannot read.
	case err != nil:
		return false, err
	case migration == nil || migration.IsFinal() || migration.Spec.VMIName != m.VMI.Name:
		return true, nil
	}
	return false, m.Infra.Delete(ctx, migration)
}
