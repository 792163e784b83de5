package node

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// NodeGetVolumeStats returns the bytes and inodes of a filesystem, or the size of a raw device. It takes no lock, so
// that a slow repair or growth does not hold up kubelet's metrics.
func (s *Service) NodeGetVolumeStats(ctx context.Context, request *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	path := request.GetVolumePath()
	if err := require(request.GetVolumeId(), "volume_path", path); err != nil {
		return nil, err
	}
	m, err := volumeAt(request.GetVolumeId(), path)
	if err != nil {
		return nil, err
	}
	if m.block {
		size, err := deviceSize(path)
		if err != nil {
			return nil, err
		}
		return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: size}}}, nil
	}

	stat, err := s.statfs(ctx, m, path)
	if err != nil {
		return nil, fmt.Errorf("reading the usage of %s: %w", path, err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Bsize)) }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(stat.Blocks), Available: bytes(stat.Bavail), Used: bytes(stat.Blocks - stat.Bfree)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(stat.Files), Available: int64(stat.Ffree), Used: int64(stat.Files - stat.Ffree)},
	}}, nil
}
