package node

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// NodeExpandVolume waits until the disk has the new size, and then grows its filesystem.
func (s *Service) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if err := require(request.GetVolumeId(), "volume_path", request.GetVolumePath()); err != nil {
		return nil, err
	}
	unlock, err := s.volumes.Lock(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	defer unlock()

	path := request.GetVolumePath()
	m, err := volumeAt(request.GetVolumeId(), path)
	if err != nil {
		return nil, err
	}
	d, err := s.host.diskNumbered(m.device)
	if err != nil {
		return nil, err
	}
	size, err := s.host.awaitSize(ctx, d, request.GetCapacityRange().GetRequiredBytes())
	if err == nil && !m.block {
		err = s.growThrough(d, request.GetStagingTargetPath(), path)
	}
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
}

// growThrough prefers the staging path, as a pod's may be read-only. kubevirt-csi left only the pod's mounted.
func (s *Service) growThrough(d disk, staging, published string) error {
	m, err := mountAt(staging)
	if err != nil {
		return err
	}
	if m != nil && m.device == d.number {
		return s.grow(d, staging)
	}
	return s.grow(d, published)
}
