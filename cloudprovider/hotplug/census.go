package hotplug

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider"
)

// Census is every VM and VMI of a namespace, whoever owns it.
type Census struct {
	Machines []metav1.Object
	// Listing holds the sorted names of the VMs that list each claim.
	Listing map[client.ObjectKey][]string
}

// TakeCensus asks the API server, because a shared connection mirrors only the VMs of tenant clusters. A connection without
// a namespace stands for all.
func TakeCensus(ctx context.Context, conn *cloudprovider.Connection) (Census, error) {
	// The VMs go first, for the same reason as in read.
	vms, vmis := &kubevirtv1.VirtualMachineList{}, &kubevirtv1.VirtualMachineInstanceList{}
	for _, list := range []client.ObjectList{vms, vmis} {
		if err := conn.Client().List(ctx, list, client.InNamespace(conn.Namespace())); err != nil {
			return Census{}, err
		}
	}
	census := Census{Listing: map[client.ObjectKey][]string{}}
	count := func(obj metav1.Object, m machine) {
		census.Machines = append(census.Machines, obj)
		for claim := range m.presences() {
			key := client.ObjectKey{Namespace: obj.GetNamespace(), Name: claim}
			census.Listing[key] = slices.Compact(slices.Sorted(slices.Values(append(census.Listing[key], obj.GetName()))))
		}
	}
	for i := range vms.Items {
		count(&vms.Items[i], machine{vm: &vms.Items[i]})
	}
	for i := range vmis.Items {
		count(&vmis.Items[i], machine{vmi: &vmis.Items[i]})
	}
	return census, nil
}
