package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/guest"
	"github.com/capi-berth/berth/test/lab/kubevirt"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
)

// SmallGuestImage is the container disk that both labs can boot.
const SmallGuestImage = kubevirt.SmallGuestImage

// StartReal is Start with KubeVirt's and CDI's own programs in the management cluster. Its guests are real, so only
// hosted clusters can be made, and the StorageBridges' Pods are real too.
func StartReal(ctx context.Context, options real.Options) (*Lab, error) {
	if err := real.OpenNetwork(ctx); err != nil {
		return nil, err
	}
	return start(ctx, &Lab{Timeout: real.Timeout, real: &options})
}

// nextEndpoint returns the address of a new API server. Real Pods and guests cannot reach the default, on loopback.
func (l *Lab) nextEndpoint() netip.AddrPort {
	if l.real == nil {
		return netip.AddrPort{}
	}
	return real.APIServerAddress(int(l.endpoints.Add(1)) - 1)
}

// admitKubeadm gives a hosted tenant what `kubeadm join` looks for, through kubeadm's own phases.
func (l *Lab) admitKubeadm(ctx context.Context, tenant *guest.Tenant) error {
	config, err := l.WriteFile(filepath.Join(tenant.Name, "kubeadm.yaml"), fmt.Appendf(nil, kubeadmConfig,
		tenant.Address.Addr(), tenant.Address, kubernetesVersion, tenant.Services()))
	if err != nil {
		return err
	}
	for _, phase := range [][]string{{"upload-config", "all"}, {"bootstrap-token"}} {
		args := slices.Concat([]string{"init", "phase"}, phase, []string{"--config=" + config, "--kubeconfig=" + tenant.Kubeconfig})
		if _, err := controlplane.Output(exec.CommandContext(ctx, controlplane.Tool("kubeadm"), args...)); err != nil {
			return err
		}
	}
	return nil
}

// kubeadmConfig names what kubeadm would otherwise look for on this machine or ask the internet.
const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {criSocket: "unix:///run/containerd/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controlPlaneEndpoint: %s
kubernetesVersion: %s
networking: {serviceSubnet: %s}
`
