package lab

import (
	"context"
	"os/exec"

	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Drain runs `kubectl drain` on a host of the cluster's infra, until the host is empty or ctx ends.
func (c *Cluster) Drain(ctx context.Context, host string, flags ...string) error {
	return c.kubectlOnInfra(ctx, append([]string{"drain", host, "--delete-emptydir-data", "--timeout=" + Patience.String()}, flags...)...)
}

// Uncordon runs `kubectl uncordon` on a host of the cluster's infra.
func (c *Cluster) Uncordon(ctx context.Context, host string) error {
	return c.kubectlOnInfra(ctx, "uncordon", host)
}

func (c *Cluster) kubectlOnInfra(ctx context.Context, args ...string) error {
	args = append(args, "--kubeconfig="+c.Infra.Kubeconfig, "--cache-dir="+c.lab.Path("kubectl"))
	_, err := output(exec.CommandContext(ctx, controlplane.Tool("kubectl"), args...))
	return err
}

// OnVLAN moves a VM from the pod network to a secondary one, on which it can migrate.
func OnVLAN(vm *kubevirtv1.VirtualMachineSpec) {
	vmi := &vm.Template.Spec
	vmi.Networks = []kubevirtv1.Network{{Name: "default", NetworkSource: kubevirtv1.NetworkSource{Multus: &kubevirtv1.MultusNetwork{NetworkName: "vlan"}}}}
	vmi.Domain.Devices.Interfaces = []kubevirtv1.Interface{*kubevirtv1.DefaultBridgeNetworkInterface()}
}
