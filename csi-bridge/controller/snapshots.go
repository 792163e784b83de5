package controller

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/capi-berth/berth/cloudprovider/volumes"
)

func (s *service) CreateSnapshot(ctx context.Context, request *csi.CreateSnapshotRequest) (*csi.CreateSnapshotResponse, error) {
	if request.GetName() == "" {
		return nil, missing("name")
	}
	if request.GetSourceVolumeId() == "" {
		return nil, missing("source_volume_id")
	}
	config, err := s.config.read()
	if err != nil {
		return nil, coded(err)
	}
	spec := volumes.SnapshotSpec{ID: s.backend.SnapshotID(request.GetName()), Volume: request.GetSourceVolumeId(), Limits: config.Limits}
	spec.Class = func(storageClass string) (string, error) {
		return config.snapshotClass(request.GetParameters()[SnapshotClassParameter], storageClass)
	}
	var snapshot volumes.Snapshot
	err = s.creating(ctx, "snapshot "+spec.ID, func() (err error) {
		snapshot, err = s.backend.CreateSnapshot(ctx, spec)
		return err
	})
	return &csi.CreateSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, err
}

func (s *service) DeleteSnapshot(ctx context.Context, request *csi.DeleteSnapshotRequest) (*csi.DeleteSnapshotResponse, error) {
	id := request.GetSnapshotId()
	if id == "" {
		return nil, missing("snapshot_id")
	}
	return &csi.DeleteSnapshotResponse{}, s.exclusively(ctx, "snapshot "+id, func() error { return s.backend.DeleteSnapshot(ctx, id) })
}

func (s *service) ListSnapshots(ctx context.Context, request *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	all, err := s.backend.Snapshots(ctx)
	if err != nil {
		return nil, coded(err)
	}
	id, volume := request.GetSnapshotId(), request.GetSourceVolumeId()
	all = slices.DeleteFunc(all, func(s volumes.Snapshot) bool {
		return s.Taken.IsZero() || id != "" && s.ID != id || volume != "" && s.Volume != volume
	})
	all, next, err := page(all, request, func(s volumes.Snapshot) string { return s.ID })
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range all {
		response.Entries = append(response.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(snapshot)})
	}
	return response, err
}

func describeSnapshot(snapshot volumes.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId:     snapshot.ID,
		SourceVolumeId: snapshot.Volume,
		SizeBytes:      snapshot.Size,
		CreationTime:   timestamppb.New(snapshot.Taken),
		ReadyToUse:     snapshot.Ready,
	}
}
