package real

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/klog/v2"
	registerv1 "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// nodePlugin is one backend's CSI node plugin on one host. It runs in this process, and reaches into the host.
type nodePlugin struct {
	csi.UnimplementedNodeServer
	registerv1.UnimplementedRegistrationServer

	provisioner string
	host        *kubelet.Node
	backends    *storage.Driver
	volumes     *volumes
}

// socket serves the registration and the driver both.
func (n nodePlugin) socket() string {
	return "/var/lib/kubelet/plugins_registry/" + n.provisioner + ".sock"
}

func (n nodePlugin) serve(ctx context.Context) error {
	listener, err := driver.Listen(n.host.Path(n.socket()))
	if err != nil {
		return err
	}
	server := driver.NewServer(klog.FromContext(ctx).WithName(n.host.Name))
	csi.RegisterNodeServer(server, n)
	registerv1.RegisterRegistrationServer(server, n)
	return driver.Serve(ctx, server, listener)
}

func (n nodePlugin) GetInfo(context.Context, *registerv1.InfoRequest) (*registerv1.PluginInfo, error) {
	return &registerv1.PluginInfo{Type: registerv1.CSIPlugin, Name: n.provisioner, Endpoint: n.socket(), SupportedVersions: []string{"1.0.0"}}, nil
}

func (nodePlugin) NotifyRegistrationStatus(context.Context, *registerv1.RegistrationStatus) (*registerv1.RegistrationStatusResponse, error) {
	return &registerv1.RegistrationStatusResponse{}, nil
}

func (n nodePlugin) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.host.Name}, nil
}

func (nodePlugin) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

// NodePublishVolume shows every host the same device, which makes a volume shared storage in either mode.
func (n nodePlugin) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	filesystem := request.GetVolumeCapability().GetMount() != nil
	volume, err := n.volumes.use(ctx, n.backends.Path(request.GetVolumeId()), filesystem)
	if err != nil {
		return nil, err
	}
	mount := `touch "$2" && mount --bind "$1" "$2"`
	if filesystem {
		mount = `mkdir -p "$2" && mount "$1" "$2"`
	}
	_, err = n.host.Run(ctx, "sh", "-c", `mountpoint -q "$2" || { `+mount+`; }`, "publish", volume.loop.Name(), request.GetTargetPath())
	return &csi.NodePublishVolumeResponse{}, err
}

func (n nodePlugin) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	_, err := n.host.Run(ctx, "sh", "-c", `if mountpoint -q "$1"; then umount "$1"; fi && rm -df "$1"`, "unpublish", request.GetTargetPath())
	return &csi.NodeUnpublishVolumeResponse{}, err
}
