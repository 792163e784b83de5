package node

import (
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// NodeStageVolume waits for the disk and mounts its filesystem, or mounts the export, once for all the pods on the node.
func (s *Service) NodeStageVolume(ctx context.Context, request *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	unlock, err := s.begin(ctx, request.GetVolumeId(), "staging_target_path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	defer unlock()
	v, err := parseVolume(request)
	if err != nil {
		return nil, err
	}
	if v.share != nil {
		return &csi.NodeStageVolumeResponse{}, s.stageShare(ctx, v, request.GetStagingTargetPath())
	}

	d, err := s.host.awaitDisk(ctx, v.serial)
	if err == nil && v.size > 0 {
		_, err = s.host.awaitSize(ctx, d, v.size)
	}
	if err == nil && !v.block {
		err = s.stage(ctx, d, v, request.GetStagingTargetPath())
	}
	if err != nil {
		return nil, err
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// stage makes sure that the disk's filesystem is mounted at the path and fills the disk.
func (s *Service) stage(ctx context.Context, d disk, v volume, path string) error {
	v.readOnly = v.readOnly || d.readOnly
	m, err := s.ownMount(d, path)
	if err != nil {
		return err
	}
	if m != nil {
		if m.readOnly != v.readOnly || v.fsType != "" && (v.fsType == xfs) != (m.fsType == xfs) {
			return status.Errorf(codes.AlreadyExists, "disk %s is already staged in another way: as %s, read-only %t", d.path, m.fsType, m.readOnly)
		}
		return s.finish(ctx, d, v, path)
	}
	if err := makeMountPoint(path, false); err != nil {
		return err
	}
	if err := s.mountDisk(ctx, d, v, path); err != nil {
		return err
	}
	if err := s.finish(ctx, d, v, path); err != nil {
		// kubelet does not unstage after a failure, and would let the disk be detached while it is mounted.
		return errors.Join(err, s.unmount(path))
	}
	return nil
}

// finish readies a mounted filesystem for its pods.
func (s *Service) finish(ctx context.Context, d disk, v volume, path string) error {
	if v.fresh {
		if err := s.host.noteMounted(v.serial); err != nil {
			return err
		}
	}
	return s.fill(ctx, d, v, path)
}

// fill grows a staged filesystem if it can grow. No expansion is ever asked for a clone or a restored snapshot that is
// larger than its source. A filesystem that fails to grow is in the end used as it is.
func (s *Service) fill(ctx context.Context, d disk, v volume, path string) error {
	m, err := mountAt(path)
	if m == nil || m.readOnly || m.fsType == "ext2" {
		return err
	}
	if err = s.grow(d, path); err != nil && s.growth.exhausted(v.id, 0) {
		klog.FromContext(ctx).Error(err, "Mounting a filesystem that does not fill its disk", "disk", d.path)
		return nil
	}
	return err
}

// NodeUnstageVolume unmounts the filesystem. It finds none for a raw volume, or for one that kubevirt-csi staged.
func (s *Service) NodeUnstageVolume(ctx context.Context, request *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	unlock, err := s.begin(ctx, request.GetVolumeId(), "staging_target_path", request.GetStagingTargetPath())
	if err != nil {
		return nil, err
	}
	defer unlock()

	if err := s.unmount(request.GetStagingTargetPath()); err != nil {
		return nil, err
	}
	s.growth.forget(request.GetVolumeId())
	s.scans.forget(request.GetVolumeId())
	return &csi.NodeUnstageVolumeResponse{}, nil
}
