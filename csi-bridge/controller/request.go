package controller

import (
	"cmp"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/rules/topology"
)

const (
	defaultSize = 1 << 30
	// maxSize, an exbibyte, keeps the arithmetic on sizes clear of overflow.
	maxSize = 1 << 60
)

// sharing reports whether the capabilities need a volume on several nodes at once, or says why they cannot be met.
func sharing(capabilities ...*csi.VolumeCapability) (shared bool, err error) {
	if len(capabilities) == 0 {
		return false, missing("volume_capabilities")
	}
	for _, capability := range capabilities {
		if capability.GetBlock() == nil && capability.GetMount() == nil {
			return false, invalid("a volume capability must be either block or mount")
		}
		if fs := capability.GetMount().GetFsType(); fs != "" && !slices.Contains(driver.Filesystems, fs) {
			return false, invalid("filesystem %q is not one of %s", fs, listed(driver.Filesystems))
		}
		switch capability.GetAccessMode().GetMode() {
		case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
			csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER, csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:
		case csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY, csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
			csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
			shared = true
		default:
			return false, invalid("a volume capability needs an access mode")
		}
	}
	if shared && slices.ContainsFunc(capabilities, isMount) && slices.ContainsFunc(capabilities, isBlock) {
		return false, invalid("a volume for several nodes is either a block device or a filesystem")
	}
	return shared, nil
}

func isMount(capability *csi.VolumeCapability) bool { return capability.GetMount() != nil }
func isBlock(capability *csi.VolumeCapability) bool { return capability.GetBlock() != nil }

// errOneNode is for a disk. Two kernels would each take its filesystem for their own, and destroy it.
var errOneNode = invalid("the volume is a disk, whose filesystem cannot be mounted on several nodes at once; use ReadWriteOnce, or volumeMode: Block")

// sizeOf returns the least whole disk size in a range.
func sizeOf(capacity *csi.CapacityRange) (int64, error) {
	required, limit := capacity.GetRequiredBytes(), capacity.GetLimitBytes()
	if required < 0 || limit < 0 {
		return 0, invalid("a capacity cannot be negative")
	}
	if required == 0 {
		required = max(1, min(defaultSize, cmp.Or(limit, defaultSize)/volumes.Alignment*volumes.Alignment))
	}
	if required > maxSize {
		return 0, status.Errorf(codes.OutOfRange, "%d bytes are more than a volume can have", required)
	}
	size := (required + volumes.Alignment - 1) / volumes.Alignment * volumes.Alignment
	if limit > 0 && size > limit {
		return 0, status.Errorf(codes.OutOfRange, "a volume has whole mebibytes, and %d bytes are over the limit of %d", size, limit)
	}
	return size, nil
}

func busOf(name string) (string, error) {
	if name != "" && name != driver.BusSCSI && name != driver.BusVirtio {
		return "", invalid("bus %q cannot be hot-plugged; use %s or %s", name, driver.BusSCSI, driver.BusVirtio)
	}
	return cmp.Or(name, driver.BusSCSI), nil
}

func demandOf(requirement *csi.TopologyRequirement) volumes.Demand {
	var demand volumes.Demand
	for _, wanted := range slices.Concat(requirement.GetPreferred(), requirement.GetRequisite()) {
		demand.Stated = true
		if place := topology.PlaceIn(wanted.GetSegments()); place != (topology.Place{}) && !slices.Contains(demand.Places, place) {
			demand.Places = append(demand.Places, place)
		}
	}
	return demand
}

func sourceOf(content *csi.VolumeContentSource) (volumes.Source, error) {
	source := volumes.Source{Volume: content.GetVolume().GetVolumeId(), Snapshot: content.GetSnapshot().GetSnapshotId()}
	if content != nil && source == (volumes.Source{}) {
		return source, invalid("volume_content_source names neither a volume nor a snapshot")
	}
	return source, nil
}
