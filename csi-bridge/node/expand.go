package node

import (
	"cmp"
	"context"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// growthAttempts, at the default wait for a disk, give the infra cluster over three minutes.
const growthAttempts = 6

// resizeFailures counts each volume's failures to grow to one size. Callers hold the volume's lock.
type resizeFailures struct{ byVolume sync.Map }

type resizeFailure struct {
	size  int64
	count int
}

// exhausted counts a failure, and reports whether there have been enough.
func (s *resizeFailures) exhausted(id string, size int64) bool {
	next := resizeFailure{size: size, count: 1}
	if last, failed := s.byVolume.Load(id); failed && last.(resizeFailure).size == size {
		next.count += last.(resizeFailure).count
	}
	s.byVolume.Store(id, next)
	return next.count >= growthAttempts
}

func (s *resizeFailures) forget(id string) { s.byVolume.Delete(id) }

// NodeExpandVolume waits until the disk has the new size, and grows its filesystem into whatever has arrived.
func (s *Service) NodeExpandVolume(ctx context.Context, request *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	unlock, err := s.begin(ctx, request.GetVolumeId(), "volume_path", request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	defer unlock()

	path := request.GetVolumePath()
	m, err := volumeAt(request.GetVolumeId(), path)
	if err != nil {
		return nil, err
	}
	if isNFS(m.fsType) {
		return &csi.NodeExpandVolumeResponse{}, nil // It grows on its server.
	}
	d, err := s.host.diskNumbered(m.device)
	if err != nil {
		return nil, err
	}
	required := request.GetCapacityRange().GetRequiredBytes()
	size, err := s.host.awaitSize(ctx, d, required)
	if !m.block {
		err = cmp.Or(err, s.growThrough(d, request.GetStagingTargetPath(), path))
	}
	switch {
	case err == nil:
		s.growth.forget(request.GetVolumeId())
		return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, nil
	case s.growth.exhausted(request.GetVolumeId(), required):
		// On any other code kubelet starts no pod with the volume. On this one it also stops trying until the next mount.
		return nil, status.Errorf(codes.FailedPrecondition, "%s; pods use the volume as it is, and the next one to start tries again",
			status.Convert(err).Message())
	}
	return nil, err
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
