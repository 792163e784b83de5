package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/conditions"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	// The template's machines are on the pod network, which cannot migrate. This deployment's can.
	vlanDeployment = "demo-vlan"
	vlanWorkers    = 2
)

func (d *demo) scale(ctx context.Context) error {
	if err := d.cluster.AddDeployment(ctx, vlanDeployment, 0, lab.Worker{Classes: []string{storage.ZoneC}, VM: lab.OnVLAN}); err != nil {
		return err
	}
	deployment := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: d.cluster.Namespace, Name: vlanDeployment}}
	patch := client.MergeFrom(deployment.DeepCopy())
	deployment.Spec.Replicas = new(int32(vlanWorkers))
	if err := d.lab.Management.Client.Patch(ctx, deployment, patch); err != nil {
		return err
	}
	machines, err := d.cluster.AwaitMachines(ctx, vlanWorkers, lab.InDeployment(vlanDeployment))
	if err != nil {
		return err
	}
	return printMachines(machines)
}

// drain empties a host on which a migratable worker has a tenant's volume, and shows where its VMs went.
func (d *demo) drain(ctx context.Context) error {
	all, err := d.cluster.Machines(ctx, nil)
	if err != nil {
		return err
	}
	worker, residents, err := chooseHost(all)
	if err != nil {
		return err
	}
	if _, err := d.cluster.AddVolume(ctx, "database", "", worker.Name); err != nil {
		return err
	}
	if err := d.cluster.Drain(ctx, worker.Host.Name); err != nil {
		return err
	}
	rows := [][]string{{"MACHINE", "EVACUATION", "OLD HOST", "NEW HOST", "HOST ZONE", "NODE ZONE", "ATTACHED VOLUME"}}
	for _, name := range residents {
		m, err := d.awaitEvacuated(ctx, name)
		if err != nil {
			return err
		}
		rows = append(rows, []string{
			name, conditions.GetReason(m.KubevirtMachine, infrav1.EvacuatedCondition), worker.Host.Name, m.Host.Name,
			m.Host.Labels[corev1.LabelTopologyZone], m.Node.Labels[corev1.LabelTopologyZone], attachedVolume(m.VMI),
		})
	}
	printTable(rows)
	return d.cluster.Uncordon(ctx, worker.Host.Name)
}

// chooseHost returns a migratable worker and all machines on its host. It avoids the control plane, whose machines would
// have to be replaced.
func chooseHost(all []lab.Machine) (worker lab.Machine, residents []string, err error) {
	for _, worker := range all {
		if worker.Labels[clusterv1.MachineDeploymentNameLabel] != vlanDeployment || worker.Host == nil {
			continue
		}
		neighbours := slices.DeleteFunc(slices.Clone(all), func(m lab.Machine) bool { return m.Host == nil || m.Host.Name != worker.Host.Name })
		if slices.ContainsFunc(neighbours, func(m lab.Machine) bool { return util.IsControlPlaneMachine(m.Machine) }) {
			continue
		}
		for _, m := range neighbours {
			residents = append(residents, m.Name)
		}
		return worker, residents, nil
	}
	return worker, nil, errors.New("every migratable worker shares its host with a control plane machine")
}

func (d *demo) awaitEvacuated(ctx context.Context, name string) (m lab.Machine, err error) {
	err = d.lab.Await(ctx, func(ctx context.Context) (err error) {
		if m, err = d.cluster.Machine(ctx, name); err != nil {
			return err
		}
		if m.Host == nil || m.Node == nil || !conditions.IsTrue(m.KubevirtMachine, infrav1.EvacuatedCondition) {
			return fmt.Errorf("machine %s is not back on a host", name)
		}
		return nil
	})
	return m, err
}

func attachedVolume(vmi *kubevirtv1.VirtualMachineInstance) string {
	for _, volume := range vmi.Status.VolumeStatus {
		if volume.HotplugVolume != nil && volume.Phase == kubevirtv1.VolumeReady {
			return volume.Name
		}
	}
	return ""
}
