package vms

import (
	"context"
	"fmt"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// Delete removes a machine's VM, and then its userdata. It returns nil once they and the VMI are confirmed gone.
func Delete(ctx context.Context, infra *infracluster.Access, owner Owner) error {
	state, err := Observe(ctx, infra, owner)
	switch {
	case err != nil:
		return err
	case state.VM != nil:
		if err := state.guard(ctx, infra); err != nil {
			return err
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
