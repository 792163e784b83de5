package lab

import (
	"context"
	"os/exec"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Drain runs `kubectl drain` on a host of the cluster's infra, until the host is empty or ctx ends.
func (c *Cluster) Drain(ctx context.Context, host string, flags ...string) error {
	return c.kubectlOnInfra(ctx, append([]string{"drain", host, "--delete-emptydir-data", "--timeout=" + c.lab.Timeout.String()}, flags...)...)
}

// Uncordon runs `kubectl uncordon` on a host of the cluster's infra.
func (c *Cluster) Uncordon(ctx context.Context, host string) error {
	return c.kubectlOnInfra(ctx, "uncordon", host)
}

func (c *Cluster) kubectlOnInfra(ctx context.Context, args ...string) error {
	args = append(args, "--kubeconfig="+c.Infra.Kubeconfig, "--cache-dir="+c.lab.Path("kubectl"))
	_, err := controlplane.Output(exec.CommandContext(ctx, controlplane.Tool("kubectl"), args...))
	return err
}
