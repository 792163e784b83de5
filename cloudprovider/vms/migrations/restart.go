package migrations

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// +kubebuilder:rbac:groups=subresources.kubevirt.io,resources=virtualmachines/restart,verbs=update

// Restart ends the VMI that was observed, in such a way that KubeVirt starts another. It can be repeated: it leaves a
// later VMI alone, and also one that has left its host after all.
func Restart(ctx context.Context, infra *infracluster.Access, seen vms.State) error {
	// The VM first: once its request is gone, so is the VMI that the request was for.
	vm, err := infra.VMs().Fetch(ctx, seen.VM.Name)
	if err != nil || len(vm.Status.StateChangeRequests) > 0 {
		return err
	}
	vmi, err := infracluster.OrNil(infra.VMIs().Fetch(ctx, vm.Name))
	if vmi == nil || vmi.UID != seen.VMI.UID || vmi.Status.NodeName != seen.Host() || !(vms.State{VM: vm, VMI: vmi}).Evicted() {
		return err
	}
	// Only this strategy replaces a deleted VMI. Deleting is preferred, as CAPK's credential allows it.
	if strategy, _ := vm.RunStrategy(); strategy == kubevirtv1.RunStrategyAlways {
		return infracluster.Refusal(infra.Delete(ctx, vmi), infrav1.ReasonRejected, "to delete VirtualMachineInstance "+vmi.Name)
	}
	switch err := requestRestart(ctx, infra, vm.Name); {
	case apierrors.IsForbidden(err):
		return problem.Unwatched(infrav1.ReasonPermissionDenied,
			"to restart a VM whose run strategy is not Always, the infra credential needs permission to update "+
				"virtualmachines/restart in group %s and namespace %s", kubevirtv1.SubresourceGroupName, vm.Namespace)
	case err != nil:
		// Not wrapped, as KubeVirt's refusals would pass for conflicts that go away by themselves.
		return fmt.Errorf("restarting VirtualMachine %s: %s", vm.Name, err.Error())
	}
	return nil
}

func requestRestart(ctx context.Context, infra *infracluster.Access, name string) error {
	config, httpClient := infra.Config()
	subresources, err := disks.NewSubresources(config, httpClient, infra.Namespace())
	if err != nil {
		return err
	}
	return subresources.Restart(ctx, name)
}
