package controller

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/driver"
)

// serialPattern has KubeVirt's characters and QEMU's length. KubeVirt takes a longer one, and then the hot-plug hangs.
var serialPattern = regexp.MustCompile(`^[A-Za-z0-9_.+-]{1,36}$`)

func (s *service) ControllerPublishVolume(ctx context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	disk, err := diskOf(request)
	if err != nil {
		return nil, err
	}
	vm := vmOf(request.GetNodeId())
	response := &csi.ControllerPublishVolumeResponse{}
	return response, s.exclusively(ctx, attachmentKey(disk.Volume, vm), func() error {
		switch isShare, err := s.backend.IsShare(ctx, disk.Volume); {
		case err != nil:
			return err
		case isShare && isMount(request.GetVolumeCapability()):
			response.PublishContext, err = s.publishShare(ctx, disk.Volume, vm, request.GetReadonly())
			return err
		case disk.Shared && isMount(request.GetVolumeCapability()):
			return errOneNode
		}
		if err := s.backend.Attach(ctx, vm, disk); err != nil {
			return err
		}
		if err := s.narrow(ctx, disk.Volume, vm); err != nil {
			return err
		}
		fresh, err := s.backend.TakeFresh(ctx, disk.Volume)
		if fresh && request.GetVolumeCapability().GetMount() != nil {
			response.PublishContext = map[string]string{driver.FreshKey: "true"}
		}
		return err
	})
}

func (s *service) ControllerUnpublishVolume(ctx context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	id, vm := request.GetVolumeId(), vmOf(request.GetNodeId())
	if id == "" {
		return nil, missing("volume_id")
	}
	return &csi.ControllerUnpublishVolumeResponse{}, s.exclusively(ctx, attachmentKey(id, vm), func() error {
		return s.backend.Detach(ctx, id, vm)
	})
}

func attachmentKey(volume, vm string) string { return "volume " + volume + " at VM " + vm }

// vmOf drops the namespace, in which kubevirt-csi often put the Cluster's. The VM's labels decide whether it may be used.
// Only an empty node ID gives an empty name, which to an unpublish means every node.
func vmOf(nodeID string) string {
	_, name, _ := strings.Cut(nodeID, "/")
	return cmp.Or(name, nodeID)
}

func diskOf(request *csi.ControllerPublishVolumeRequest) (disk disks.Disk, err error) {
	attributes, capability := request.GetVolumeContext(), request.GetVolumeCapability()
	switch {
	case request.GetVolumeId() == "":
		return disk, missing("volume_id")
	case request.GetNodeId() == "":
		return disk, missing("node_id")
	case capability == nil:
		return disk, missing("volume_capability")
	}
	disk.Volume = request.GetVolumeId()
	disk.Serial = cmp.Or(attributes[driver.SerialKey], volumes.Volume{ID: disk.Volume}.Serial())
	if !serialPattern.MatchString(disk.Serial) {
		return disk, invalid("serial %q must have at most 36 letters, digits and characters of _.+-", disk.Serial)
	}
	bus, err := busOf(attributes[driver.BusKey])
	if err != nil {
		return disk, err
	}
	disk.Bus = kubevirtv1.DiskBus(bus)
	disk.ReadOnly = request.GetReadonly() || capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	disk.Shared, err = sharing(capability)
	return disk, err
}
