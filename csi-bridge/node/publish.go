package node

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// NodePublishVolume binds the staged filesystem, or the raw device, to a pod's path.
func (s *Service) NodePublishVolume(ctx context.Context, request *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	unlock, err := s.begin(ctx, request.GetVolumeId(), "target_path", request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	defer unlock()
	v, err := parseVolume(request)
	if err != nil {
		return nil, err
	}
	if request.GetStagingTargetPath() == "" {
		return nil, status.Error(codes.FailedPrecondition, "staging_target_path is missing")
	}

	if err := s.publish(ctx, v, request); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, nil
}

func (s *Service) publish(ctx context.Context, v volume, request *csi.NodePublishVolumeRequest) error {
	if v.share != nil {
		v.readOnly = v.readOnly || request.GetReadonly()
		return s.publishShare(ctx, v, request.GetStagingTargetPath(), request.GetTargetPath())
	}
	d, err := s.host.awaitDisk(ctx, v.serial)
	if err != nil {
		return err
	}
	source, target := d.path, request.GetTargetPath()
	if !v.block {
		source = request.GetStagingTargetPath()
		if err := s.repairStaging(ctx, d, v, source); err != nil {
			return err
		}
	}

	v.readOnly = v.readOnly || d.readOnly || request.GetReadonly()
	m, err := s.ownMount(d, target)
	switch {
	case err != nil:
		return err
	case m == nil:
	case m.block != v.block || m.readOnly && !v.readOnly:
		return status.Errorf(codes.AlreadyExists, "%s is already published in another way: raw %t, read-only %t", target, m.block, m.readOnly)
	case m.readOnly == v.readOnly:
		return nil
	default:
		// kubevirt-csi ignored read-only, and a restarted kubelet publishes again. A refusal would strand the pod.
		if err := s.unmount(target); err != nil {
			return err
		}
	}
	return s.bind(source, target, v)
}

// repairStaging mounts a staging path that is not mounted. kubevirt-csi left all of them so, and kubelet does not stage
// those volumes again: binding such a path would hand a pod an empty folder of the host.
func (s *Service) repairStaging(ctx context.Context, d disk, v volume, path string) error {
	if m, err := s.ownMount(d, path); m != nil || err != nil {
		return err
	}
	return s.stage(ctx, d, v, path)
}

// NodeUnpublishVolume unmounts a pod's path and removes it. It never removes what is in it.
func (s *Service) NodeUnpublishVolume(ctx context.Context, request *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	unlock, err := s.begin(ctx, request.GetVolumeId(), "target_path", request.GetTargetPath())
	if err != nil {
		return nil, err
	}
	defer unlock()

	if err := s.unmount(request.GetTargetPath()); err != nil {
		return nil, err
	}
	if err := os.Remove(request.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
