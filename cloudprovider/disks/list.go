package disks

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

// Users is every VM and VMI of a namespace, whoever owns it.
type Users struct {
	Machines []metav1.Object
	// ByClaim holds the sorted names of the VMs that list each claim.
	ByClaim map[client.ObjectKey][]string
}

// ListUsers asks the API server, because a shared connection caches only the VMs of tenant clusters. A connection without
// a namespace stands for all. The DataVolumes tell who mounts them.
func ListUsers(ctx context.Context, conn *infracluster.Connection, dvs []cdiv1.DataVolume) (Users, error) {
	// The VMs go first, for the same reason as in read.
	vms, vmis := &kubevirtv1.VirtualMachineList{}, &kubevirtv1.VirtualMachineInstanceList{}
	for _, list := range []client.ObjectList{vms, vmis} {
		if err := conn.Client().List(ctx, list, client.InNamespace(conn.Namespace())); err != nil {
			return Users{}, err
		}
	}
	listed, machines := Users{ByClaim: map[client.ObjectKey][]string{}}, map[client.ObjectKey]machine{}
	for _, vmi := range vmis.Items {
		listed.Machines, machines[client.ObjectKeyFromObject(&vmi)] = append(listed.Machines, &vmi), machine{vmi: &vmi}
	}
	for _, vm := range vms.Items {
		key := client.ObjectKeyFromObject(&vm)
		listed.Machines, machines[key] = append(listed.Machines, &vm), newMachine(&vm, machines[key].vmi)
	}
	add := func(claim client.ObjectKey, vms ...string) {
		listed.ByClaim[claim] = slices.Sorted(slices.Values(append(listed.ByClaim[claim], vms...)))
	}
	for vm, m := range machines {
		for claim := range m.presences() {
			add(client.ObjectKey{Namespace: vm.Namespace, Name: claim}, vm.Name)
		}
	}
	for i := range dvs {
		// Nothing deletes or moves a volume whose records cannot be read.
		if vms, _ := mounters(&dvs[i], func(name string) machine { return machines[client.ObjectKey{Namespace: dvs[i].Namespace, Name: name}] }); vms != nil {
			add(client.ObjectKeyFromObject(&dvs[i]), vms...)
		}
	}
	return listed, nil
}
