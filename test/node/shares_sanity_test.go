package node_test

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/test/lab/sharing"
)

// oneExport stands in for the controller, which a guest has no infra cluster for. The real one has its own run of csi-sanity.
type oneExport struct {
	csi.UnimplementedControllerServer
	url string
}

func (oneExport) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}}})
	}
	return response, nil
}

func (oneExport) CreateVolume(_ context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: request.GetName()}}, nil
}

func (oneExport) DeleteVolume(context.Context, *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, nil
}

func (e oneExport) ControllerPublishVolume(context.Context, *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{driver.ExportKey: e.url, driver.LayoutKey: "Data"}}, nil
}

func (oneExport) ControllerUnpublishVolume(context.Context, *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (m *machine) checkSanityOfShares(export string) {
	config := m.sanityConfig(m.path("csi.sock"))
	config.DialOptions = append(config.DialOptions, sharing.InMode(csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER))
	config.IdempotentCount = 2
	m.Expect(m.runSanity(config, oneExport{url: export})).To(BeNumerically(">=", 26), "more specs were skipped")
}
