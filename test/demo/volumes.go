package main

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// claimName also names the Pod that uses the claim.
const claimName = "data"

func (d *demo) attachVolume(ctx context.Context) error {
	if err := d.cluster.StartDriver(ctx); err != nil {
		return err
	}
	if err := d.cluster.AwaitDriver(ctx); err != nil {
		return err
	}
	volume, err := d.cluster.AddVolume(ctx, claimName, "", "")
	if err != nil {
		return err
	}
	node := volume.Pod.Spec.NodeName
	vmi, err := d.cluster.Infra.KubeVirt.KubevirtV1().VirtualMachineInstances(d.cluster.InfraNamespace).Get(ctx, node, metav1.GetOptions{})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(vmi.Status.VolumeStatus, func(s kubevirtv1.VolumeStatus) bool { return s.Name == volume.PV.Spec.CSI.VolumeHandle })
	if i < 0 {
		return fmt.Errorf("the volume of claim %s is not in VM %s", claimName, node)
	}
	disk := vmi.Status.VolumeStatus[i]
	printTable([][]string{
		{"TENANT CLAIM", "CLASS", "STATUS", "NODE AND VM", "INFRA DATAVOLUME", "HOT-PLUG"},
		{claimName, volume.PV.Spec.StorageClassName, string(volume.Claim.Status.Phase), node, disk.Name, string(disk.Phase)},
	})
	return nil
}
