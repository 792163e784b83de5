package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// requireReach refuses only what is known to be out of the reach of a VM's host. A volume that is not bound yet is judged
// by its class, which will not make it for any other host than it admits.
func requireReach(ctx context.Context, infra *infracluster.Access, volume Volume, claim *corev1.PersistentVolumeClaim,
	vm *kubevirtv1.VirtualMachine, hostName string,
) error {
	class, err := optional(infra.StorageClasses().Get(ctx, storagehelpers.GetPersistentVolumeClaimClass(claim)))
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if volume.Anywhere && (class == nil || len(class.AllowedTopologies) == 0) {
		return nil
	}
	hosts, err := vms.ReadHosts(ctx, infra, topology.Keys{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(hosts.Nodes, func(node *corev1.Node) bool { return node.Name == hostName })
	if i < 0 {
		return requirePlace(volume, vm, topology.Place{})
	}
	host := hosts.Nodes[i]
	if claim.Spec.VolumeName != "" {
		pv, err := optional(infra.Volumes().Fetch(ctx, claim.Spec.VolumeName))
		if pv != nil && !hosts.Volume(pv).Admits(host) {
			return fmt.Errorf("%w: the host of VM %s cannot reach volume %s", ErrPrecondition, vm.Name, volume.ID)
		}
		if pv != nil || err != nil {
			return err
		}
	}
	if err := requirePlace(volume, vm, hosts.Place(host)); err != nil {
		return err
	}
	if claim.Spec.VolumeName == "" && class != nil && !hosts.Class(class).Admits(host) {
		return fmt.Errorf("%w: class %s cannot make volume %s for the host of VM %s", ErrPrecondition, class.Name, volume.ID, vm.Name)
	}
	return nil
}

// requirePlace holds a volume to the places that the tenant was promised.
func requirePlace(volume Volume, vm *kubevirtv1.VirtualMachine, host topology.Place) error {
	at := host
	if placement, _ := record.ReadPlacement(vm); placement != nil {
		at = topology.Place{Region: cmp.Or(placement.Region, host.Region), Zone: cmp.Or(placement.Zone, host.Zone)}
	}
	if promised := volume.Where(); len(promised) > 0 && len(promised.Intersect(topology.Places{at})) == 0 {
		if len(promised.Regions()) == 0 {
			at.Region = ""
		}
		return fmt.Errorf("%w: volume %s belongs in %s, and VM %s is in %s", ErrPrecondition, volume.ID, promised, vm.Name, topology.Places{at})
	}
	return nil
}
