package vms

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/safely"
)

// Create makes the userdata Secret and then the VM, and returns the VM. It can be repeated after any failure.
func Create(ctx context.Context, infra *infracluster.Access, b Blueprint) (*kubevirtv1.VirtualMachine, error) {
	var err error
	if b.hardware, err = b.readHardware(ctx, infra); err != nil {
		return nil, err
	}
	vm, secret, err := b.render(infra.Namespace())
	if err != nil {
		return nil, err
	}
	if keys := strayMetadata(&b.Spec.VirtualMachineTemplate); len(keys) > 0 {
		return nil, unknownKeys(keys)
	}
	whole, err := withUnknownFields(vm, &b.Spec.VirtualMachineTemplate)
	if err != nil {
		return nil, err
	}
	if err := requireOwnSources(ctx, infra, b.Owner, vm); err != nil {
		return nil, err
	}
	// KubeVirt would give the VM any VMI of its name. The caller has looked among machines' VMIs.
	if taken, err := infra.HasOtherVMI(ctx, vm.Name); err != nil {
		return nil, err
	} else if taken {
		return existing(ctx, infra, b.Owner)
	}
	for _, template := range vm.Spec.DataVolumeTemplates {
		if err := requireFree(ctx, infra.DataVolumes(), "DataVolume", template.Name); err != nil {
			return nil, err
		}
		if err := requireFree(ctx, infra.Claims(), "PersistentVolumeClaim", template.Name); err != nil {
			return nil, err
		}
	}
	if err := putSecret(ctx, infra, b.Owner, secret); err != nil {
		return nil, err
	}
	switch err := infra.Client().Create(ctx, whole, strictly); {
	case apierrors.IsAlreadyExists(err):
		return existing(ctx, infra, b.Owner)
	case refusedKeys(err) != nil:
		return nil, unknownKeys(refusedKeys(err))
	case err != nil:
		return nil, infracluster.Refusal(err, infrav1.ReasonVMCreateFailed, "VirtualMachine "+vm.Name)
	}
	vm.CreationTimestamp = whole.GetCreationTimestamp()
	return vm, nil
}

// existing returns the VM of an earlier attempt, or else says what has the name.
func existing(ctx context.Context, infra *infracluster.Access, owner Owner) (*kubevirtv1.VirtualMachine, error) {
	state, err := Observe(ctx, infra, owner)
	if err != nil || state.VM != nil {
		return state.VM, err
	}
	return nil, state.InTheWay(client.ObjectKey{Namespace: infra.Namespace(), Name: owner.Name})
}

// requireFree guards a disk's name. KubeVirt would boot from an existing disk of that name, and delete it with the VM.
func requireFree[T client.Object](ctx context.Context, view infracluster.View[T], kind, name string) error {
	disk, err := view.Get(ctx, name)
	switch {
	case apierrors.IsNotFound(err), infracluster.IsUnreadable(err):
		return nil
	case err != nil:
		return err
	case disk.GetDeletionTimestamp() != nil:
		return problem.Waiting(infrav1.ReasonNameTaken, "waiting for the old %s %s to go", kind, client.ObjectKeyFromObject(disk))
	}
	return problem.Stalled(infrav1.ReasonNameTaken,
		"%s %s already exists, and the VM would take it over; give this machine another name, or remove that if its data can go", kind, client.ObjectKeyFromObject(disk))
}

func putSecret(ctx context.Context, infra *infracluster.Access, owner Owner, secret *corev1.Secret) error {
	err := infra.Client().Create(ctx, secret.DeepCopy())
	if !apierrors.IsAlreadyExists(err) {
		return infracluster.Refusal(err, infrav1.ReasonVMCreateFailed, "Secret "+secret.Name)
	}

	existing, err := infra.Secrets().Fetch(ctx, secret.Name)
	if err != nil {
		return fmt.Errorf("reading Secret %s: %w", secret.Name, err)
	}
	if !owner.Owns(existing) {
		return problem.Unwatched(infrav1.ReasonNameTaken,
			"Secret %s belongs to someone else; give this machine another name, or have the owner remove it", client.ObjectKeyFromObject(existing))
	}
	return safely.Patch(ctx, infra.Client(), existing, func() { existing.Data = secret.Data })
}
