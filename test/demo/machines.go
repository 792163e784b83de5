package main

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	flavor               = "zonal-storage"
	controlPlaneMachines = 3
	workersPerDeployment = 2
	deployments          = 2
)

func (d *demo) createCluster(ctx context.Context) (err error) {
	d.cluster, err = d.lab.CreateCluster(ctx, lab.ClusterSpec{Name: "demo"}, lab.Template{Flavor: flavor, Variables: []string{
		fmt.Sprint("CONTROL_PLANE_MACHINE_COUNT=", controlPlaneMachines),
		fmt.Sprint("WORKER_MACHINE_COUNT=", workersPerDeployment),
		"CONTROL_PLANE_STORAGE_CLASS=" + lab.AllZones,
		"MD_0_STORAGE_CLASS=" + storage.ZoneC,
		"MD_1_STORAGE_CLASS=" + storage.MultiZone,
	}})
	return err
}

func (d *demo) awaitAPIServer(ctx context.Context) error {
	_, err := d.cluster.AwaitTenant(ctx)
	return err
}

func (d *demo) awaitMachines(ctx context.Context) error {
	_, err := d.cluster.AwaitMachines(ctx, controlPlaneMachines+deployments*workersPerDeployment, nil)
	return err
}

func (d *demo) showMachines(ctx context.Context) error {
	machines, err := d.cluster.Machines(ctx, nil)
	if err != nil {
		return err
	}
	return printMachines(machines)
}

func printMachines(machines []lab.Machine) error {
	rows := [][]string{{"MACHINE", "DISK CLASS", "HOST", "HOST ZONE", "NODE REGION", "NODE ZONE"}}
	for _, m := range machines {
		if m.VM == nil || m.Host == nil || m.Node == nil {
			return fmt.Errorf("machine %s has lost its VM, host or Node", m.Name)
		}
		var classes []string
		for _, disk := range m.VM.Spec.DataVolumeTemplates {
			classes = append(classes, ptr.Deref(disk.Spec.Storage.StorageClassName, ""))
		}
		rows = append(rows, []string{
			m.Name, strings.Join(classes, ","), m.Host.Name, m.Host.Labels[corev1.LabelTopologyZone],
			m.Node.Labels[corev1.LabelTopologyRegion], m.Node.Labels[corev1.LabelTopologyZone],
		})
	}
	printTable(rows)
	return nil
}
