package disks

import (
	"cmp"
	"context"
	"fmt"

	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/fencing"
)

// mounters returns the VMs that were given a shared filesystem, and whose guests may be running. The record of a cluster that
// is gone lists VMs for good, as nobody is left to detach them.
func mounters(dv *cdiv1.DataVolume, machineNamed func(string) machine) (vms []string, _ error) {
	mounts, err := record.ReadMounts(dv)
	for _, mount := range mounts.By {
		m := machineNamed(mount.VM)
		var cluster string
		if m.vm != nil {
			cluster = m.vm.Labels[infrav1.ClusterID]
		}
		runs := m.vmi != nil && !m.vmi.IsFinal() || m.guests.Find(func(guest record.Guest) bool { return !guest.Fenced() }) != nil
		if runs && cmp.Or(cluster, mount.Cluster) == mount.Cluster {
			vms = append(vms, mount.VM)
		}
	}
	return vms, err
}

// RequireUnmounted returns ErrInUse if a guest may have the volume mounted over NFS.
func (p *Plugger) RequireUnmounted(ctx context.Context, dv *cdiv1.DataVolume) error {
	if _, mounted := dv.Annotations[infrav1.MountsAnnotation]; !mounted {
		return nil
	}
	machines, err := infracluster.Read(ctx, p.conn, func(infra *infracluster.Access) (map[string]machine, error) { return allMachines(ctx, infra) })
	if err != nil {
		return err
	}
	vms, err := mounters(dv, func(name string) machine { return machines[name] })
	if len(vms) > 0 {
		return fmt.Errorf("%w: VM %s has %s mounted", ErrInUse, vms[0], dv.Name)
	}
	return err
}

// RequireInReach returns ErrUnfenced while a guest of the VM is in doubt. Kubernetes detaches from such a Node by force, which unmounts nothing.
func (p *Plugger) RequireInReach(ctx context.Context, vm string) error {
	m, err := infracluster.Read(ctx, p.conn, func(infra *infracluster.Access) (machine, error) { return watched(ctx, infra, vm) })
	if guest := m.guests.Find(func(guest record.Guest) bool { return guest.Doubted() && !guest.Fenced() }); guest != nil {
		return fmt.Errorf("%w: %s", ErrUnfenced, fencing.Explain(vm, *guest))
	}
	return err
}
