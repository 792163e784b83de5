package lab

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/guest"
	"github.com/capi-berth/berth/test/lab/kubevirt"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// SmallGuestImage is the container disk that both labs can boot.
const SmallGuestImage = kubevirt.SmallGuestImage

// flavorPods is the flavours' default POD_CIDR.
var flavorPods = netip.MustParsePrefix("10.243.0.0/16")

// StartReal is Start with KubeVirt's and CDI's own programs in the management cluster. Its guests are real, so only
// hosted clusters can be made, and the StorageBridges' Pods are real too.
func StartReal(ctx context.Context, options real.Options) (*Lab, error) {
	if err := real.OpenNetwork(ctx); err != nil {
		return nil, err
	}
	return start(ctx, &Lab{Timeout: real.Timeout, real: &options})
}

// RealWorker boots the node image from a root disk in zone a. Without a network, its pod network is bridged.
func RealWorker(network func(*kubevirtv1.VirtualMachineSpec)) Worker {
	return Worker{Classes: []string{storage.ZoneA}, VM: func(vm *kubevirtv1.VirtualMachineSpec) {
		root := &vm.DataVolumeTemplates[0].Spec
		root.Source = &cdiv1.DataVolumeSource{HTTP: &cdiv1.DataVolumeSourceHTTP{URL: real.NodeImageURL}}
		root.Storage.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("3Gi")
		vm.Template.Spec.Domain.CPU.Cores = 1
		vm.Template.Spec.Domain.Memory.Guest = new(resource.MustParse("1Gi"))
		if network != nil {
			network(vm)
		}
	}}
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
