package vms

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/hardware"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/safely"
	"github.com/capi-berth/berth/internal/scheme"
)

// Adopt stamps a VM that CAPK made with its cluster's ID. Only metadata changes here and in Label, as a change to the
// VMI template would call for a restart.
func Adopt(ctx context.Context, infra *infracluster.Access, owner Owner, vm *kubevirtv1.VirtualMachine, bootstrapSecret string) error {
	if _, stamped := vm.Labels[infrav1.ClusterID]; stamped {
		return nil
	}
	if err := adoptUserdata(ctx, infra, vm, bootstrapSecret+userdataSuffix); err != nil {
		return fmt.Errorf("adopting the userdata of VirtualMachine %s: %w", vm.Name, err)
	}
	return patchMetadata(ctx, infra, vm, func() { vm.Labels[infrav1.ClusterID] = owner.ClusterID })
}

// adoptUserdata has CAPK's copy of the bootstrap data go with the last VM that uses it. Machines can share one.
func adoptUserdata(ctx context.Context, infra *infracluster.Access, vm *kubevirtv1.VirtualMachine, name string) error {
	uses := vm.Spec.Template != nil && slices.ContainsFunc(vm.Spec.Template.Spec.Volumes, func(v kubevirtv1.Volume) bool {
		drive := v.CloudInitConfigDrive
		return v.Name == cloudInitVolume && drive != nil && drive.UserDataSecretRef != nil && drive.UserDataSecretRef.Name == name
	})
	if !uses {
		return nil
	}
	secret, err := infracluster.OrNil(infra.Secrets().Fetch(ctx, name))
	if err != nil || secret == nil || secret.Type != clusterv1.ClusterSecretType {
		return err
	}
	patch := client.MergeFromWithOptions(secret.DeepCopy(), client.MergeFromWithOptimisticLock{})
	if err := controllerutil.SetOwnerReference(vm, secret, scheme.Scheme); err != nil {
		return err
	}
	return infra.Client().Patch(ctx, secret, patch)
}

// Guaranteed returns where a VM's own disks hold it. That is all that can be promised of a VM without Berth's affinity.
func Guaranteed(ctx context.Context, infra *infracluster.Access, vm *kubevirtv1.VirtualMachine, keys topology.Keys) (record.Placement, error) {
	var disks kubevirtv1.VirtualMachineInstanceSpec
	if vm.Spec.Template != nil {
		disks.Volumes = vm.Spec.Template.Spec.Volumes
	}
	decision, err := decideFor(ctx, infra, disks, keys)
	decision.Adopted = true
	return decision.Placement, err
}

// decideFor places a VM that exists. Without DataVolume templates its disks are read as they are, not as their classes would make
// them today. Those that are hot-plugged do not count.
func decideFor(ctx context.Context, infra *infracluster.Access, vmi kubevirtv1.VirtualMachineInstanceSpec, keys topology.Keys) (_ topology.Decision, err error) {
	vmi.Volumes = slices.DeleteFunc(slices.Clone(vmi.Volumes), hardware.Hotpluggable)
	var machine infrav1.KubevirtMachineSpec
	spec := kubevirtv1.VirtualMachineSpec{Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{Spec: vmi}}
	if machine.VirtualMachineTemplate.Spec.Raw, err = json.Marshal(spec); err != nil {
		return topology.Decision{}, err
	}
	return topology.Decide(ctx, Inventory(infra), topology.Request{Machine: &machine, Keys: keys})
}

// Label records a placement on an adopted VM.
func Label(ctx context.Context, infra *infracluster.Access, vm *kubevirtv1.VirtualMachine, placement record.Placement) error {
	return patchMetadata(ctx, infra, vm, func() {
		vm.Labels = labels.Merge(vm.Labels, topology.Labels(placement))
		placement.Write(vm)
	})
}

func patchMetadata(ctx context.Context, infra *infracluster.Access, vm *kubevirtv1.VirtualMachine, change func()) error {
	if err := safely.Patch(ctx, infra.Client(), vm, change); err != nil {
		return fmt.Errorf("changing the metadata of VirtualMachine %s: %w", vm.Name, err)
	}
	return nil
}
