package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func (s *service) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	spec, err := s.specOf(request)
	if err != nil {
		return nil, err
	}
	bus, err := busOf(request.GetParameters()[classes.BusParameter])
	if err != nil {
		return nil, err
	}
	var volume volumes.Volume
	err = s.creating(ctx, "volume "+spec.ID, func() error {
		config, err := s.config.read()
		if err != nil {
			return err
		}
		spec.Keys, spec.Limits, spec.Withdrawn = config.keys(), config.Limits, s.withdrawn(ctx, spec.ID, request.GetParameters())
		if spec.Class, err = s.classOf(ctx, config, spec, request.GetParameters()[classes.InfraClassParameter]); err != nil {
			return err
		}
		volume, err = s.backend.Create(ctx, spec)
		return err
	})
	if err != nil {
		return nil, err
	}
	created := describe(volume)
	created.ContentSource = request.GetVolumeContentSource()
	created.VolumeContext = map[string]string{driver.SerialKey: volume.Serial(), driver.BusKey: bus}
	if volume.Share {
		created.VolumeContext = map[string]string{driver.NFSKey: "true"}
	} else if volume.Assured > 0 {
		created.VolumeContext[driver.SizeKey] = strconv.FormatInt(volume.Assured, 10)
	}
	return &csi.CreateVolumeResponse{Volume: created}, nil
}

func (s *service) specOf(request *csi.CreateVolumeRequest) (spec volumes.Spec, err error) {
	if request.GetName() == "" {
		return spec, missing("name")
	}
	if len(request.GetMutableParameters()) > 0 {
		return spec, invalid("VolumeAttributesClasses are not supported")
	}
	if spec.Shared, err = sharing(request.GetVolumeCapabilities()...); err != nil {
		return spec, err
	}
	if spec.Size, err = sizeOf(request.GetCapacityRange()); err != nil {
		return spec, err
	}
	spec.ID = s.backend.VolumeID(request.GetName())
	spec.Limit = request.GetCapacityRange().GetLimitBytes()
	spec.Filesystem = !slices.ContainsFunc(request.GetVolumeCapabilities(), isBlock)
	spec.Share = spec.Shared && spec.Filesystem
	spec.Demand = demandOf(request.GetAccessibilityRequirements())
	spec.Source, err = sourceOf(request.GetVolumeContentSource())
	return spec, err
}

// classOf applies the policy only to a new volume. One that an earlier call began is finished even if its class was withdrawn since,
// or it would be left behind.
func (s *service) classOf(ctx context.Context, config Config, spec volumes.Spec, named string) (volumes.Class, error) {
	begun, err := s.backend.Get(ctx, spec.ID)
	if err == nil {
		class, err := config.describe(ctx, s.backend, cmp.Or(named, begun.Class))
		if errors.Is(err, volumes.ErrInvalid) {
			err = nil
		}
		return class, err
	}
	if !errors.Is(err, volumes.ErrNotFound) {
		return volumes.Class{}, err
	}
	name, err := config.admit(ctx, s.backend, named)
	if err == nil && spec.Share {
		err = config.admitShare(name)
	}
	if err != nil {
		return volumes.Class{}, err
	}
	return config.describe(ctx, s.backend, name)
}

func describe(volume volumes.Volume) *csi.Volume {
	described := &csi.Volume{VolumeId: volume.ID, CapacityBytes: volume.Size}
	for _, place := range volume.Where() {
		described.AccessibleTopology = append(described.AccessibleTopology, &csi.Topology{Segments: topology.LabelsOf(place)})
	}
	return described
}

func (s *service) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := request.GetVolumeId()
	if id == "" {
		return nil, missing("volume_id")
	}
	return &csi.DeleteVolumeResponse{}, s.exclusively(ctx, "volume "+id, func() error { return s.backend.Delete(ctx, id) })
}

func (s *service) ControllerExpandVolume(ctx context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	id, capacity := request.GetVolumeId(), request.GetCapacityRange()
	if id == "" {
		return nil, missing("volume_id")
	}
	if capacity.GetRequiredBytes() == 0 && capacity.GetLimitBytes() == 0 {
		return nil, missing("capacity_range")
	}
	size, err := sizeOf(capacity)
	if err != nil {
		return nil, err
	}
	var isShare bool
	err = s.exclusively(ctx, "volume "+id, func() error {
		config, err := s.config.read()
		if err == nil {
			size, err = s.backend.Expand(ctx, id, size, config.Limits)
		}
		if err == nil {
			isShare, err = s.backend.IsShare(ctx, id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if limit := capacity.GetLimitBytes(); limit > 0 && size > limit {
		return nil, status.Errorf(codes.OutOfRange, "volume %s has %d bytes, and cannot shrink", id, size)
	}
	// Raw block too: only the node can tell that the guest sees the new size.
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: !isShare}, nil
}

func (s *service) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if request.GetVolumeId() == "" {
		return nil, missing("volume_id")
	}
	if len(request.GetVolumeCapabilities()) == 0 {
		return nil, missing("volume_capabilities")
	}
	volume, err := s.backend.Get(ctx, request.GetVolumeId())
	if err != nil {
		return nil, coded(err)
	}
	shared, err := sharing(request.GetVolumeCapabilities()...)
	switch raw := slices.ContainsFunc(request.GetVolumeCapabilities(), isBlock); {
	case shared && !volume.Shared:
		err = invalid("the volume was made for one node at a time")
	case shared && !raw && !volume.Share:
		err = errOneNode
	case raw && volume.Share:
		err = invalid("the volume is a shared filesystem, and no block device")
	}
	if err != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: status.Convert(err).Message()}, nil
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: request.GetVolumeCapabilities()},
	}, nil
}

func (s *service) ListVolumes(ctx context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	all, err := s.backend.List(ctx)
	if err != nil {
		return nil, coded(err)
	}
	users, err := s.backend.CachedUsers(ctx)
	if err != nil {
		return nil, coded(err)
	}
	all, next, err := page(all, request, func(v volumes.Volume) string { return v.ID })
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, volume := range all {
		published := &csi.ListVolumesResponse_VolumeStatus{}
		for _, user := range users[volume.ID] {
			if user.Ours && user.Ready {
				published.PublishedNodeIds = append(published.PublishedNodeIds, s.namespace+"/"+user.VM)
			}
		}
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: describe(volume), Status: published})
	}
	return response, err
}
