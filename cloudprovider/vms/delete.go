package vms

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// Delete removes a machine's VM, and then its userdata. It returns nil once they and the VMI are confirmed gone.
func Delete(ctx context.Context, infra *infracluster.Access, owner Owner) error {
	state, err := Observe(ctx, infra, owner)
	switch {
	case err != nil:
		return err
	case state.VM != nil:
		// The machine's condition tells of a record that cannot be read.
		if guests, _ := record.ReadGuests(state.VM); state.VM.DeletionTimestamp == nil && state.Endangers(guests, true) {
			err := patchMetadata(ctx, infra, state.VM, func() { controllerutil.AddFinalizer(state.VM, infrav1.FencingFinalizer) })
			if client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return remove(ctx, infra, "VirtualMachine", state.VM)
	case state.VMI != nil:
		// Normally on its way already, but a VM can be deleted without its dependents.
		return remove(ctx, infra, "VirtualMachineInstance", state.VMI)
	}

	secret, err := infracluster.OrNil(infra.Secrets().Fetch(ctx, owner.secretName()))
	if err != nil || secret == nil || !owner.Owns(secret) {
		return err
	}
	return infra.Delete(ctx, secret)
}

func remove(ctx context.Context, infra *infracluster.Access, kind string, obj client.Object) error {
	if err := infra.Delete(ctx, obj); err != nil {
		return fmt.Errorf("deleting %s %s: %w", kind, client.ObjectKeyFromObject(obj), err)
	}
	return problem.Waiting(clusterv1.DeletingReason, "waiting for %s %s to go", kind, client.ObjectKeyFromObject(obj))
}
