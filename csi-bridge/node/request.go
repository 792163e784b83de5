package node

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

// remake begins the remedy for a field that cannot be edited. Under the policy Delete, the data would go with the objects.
const remake = "set the PersistentVolume's reclaim policy to Retain, and then make it and its claim again with"

// volume is what a stage or publish request says about a volume.
type volume struct {
	id, serial string
	block      bool
	// size is the least that the disk must have, or 0.
	size int64
	// fsType is empty when whatever the disk holds will do.
	fsType     string
	mountFlags []string
	readOnly   bool
	// fresh says that nobody had written to the volume when it was attached.
	fresh bool
	// share is set for a shared filesystem, which is no disk.
	share *share
}

type volumeRequest interface {
	GetVolumeId() string
	GetVolumeCapability() *csi.VolumeCapability
	GetVolumeContext() map[string]string
	GetPublishContext() map[string]string
}

// require checks the two fields that every call has: the volume and the path to act on.
func require(volumeID, pathField, path string) error {
	if volumeID == "" {
		return status.Error(codes.InvalidArgument, "volume_id is missing")
	}
	if path == "" {
		return status.Errorf(codes.InvalidArgument, "%s is missing", pathField)
	}
	return nil
}

// begin is require for a call that must be the only one for its volume.
func (s *Service) begin(ctx context.Context, volumeID, pathField, path string) (unlock func(), err error) {
	if err := require(volumeID, pathField, path); err != nil {
		return nil, err
	}
	return s.volumes.Lock(ctx, volumeID)
}

func parseVolume(request volumeRequest) (volume, error) {
	id, capability, attributes := request.GetVolumeId(), request.GetVolumeCapability(), request.GetVolumeContext()
	v := volume{
		id:         id,
		serial:     strings.TrimSpace(attributes[driver.SerialKey]),
		block:      capability.GetBlock() != nil,
		fsType:     strings.ToLower(capability.GetMount().GetFsType()),
		mountFlags: capability.GetMount().GetMountFlags(),
		fresh:      request.GetPublishContext()[driver.FreshKey] == "true",
	}
	mode := capability.GetAccessMode().GetMode()
	v.readOnly = slices.Contains(strings.Split(strings.Join(v.mountFlags, ","), ","), "ro") ||
		mode == csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY

	var badSize error
	v.size, badSize = strconv.ParseInt(cmp.Or(attributes[driver.SizeKey], "0"), 10, 64)

	switch {
	case capability.GetAccessType() == nil || mode == csi.VolumeCapability_AccessMode_UNKNOWN:
		return v, status.Error(codes.InvalidArgument, "volume_capability needs an access type and an access mode")
	case request.GetPublishContext()[driver.ExportKey] != "" && !v.block:
		var err error
		v.share, err = parseShare(request.GetPublishContext())
		return v, err
	case v.serial == "":
		return v, status.Errorf(codes.InvalidArgument,
			"volume %s has no serial: its PersistentVolume needs spec.csi.volumeAttributes.%s", id, driver.SerialKey)
	case badSize != nil:
		return v, status.Errorf(codes.InvalidArgument,
			"spec.csi.volumeAttributes.%s of volume %s is %q, not a number of bytes", driver.SizeKey, id, attributes[driver.SizeKey])
	case v.fsType != "" && !slices.Contains(driver.Filesystems, v.fsType):
		return v, status.Errorf(codes.InvalidArgument, "filesystem %q is not one of %s", v.fsType, strings.Join(driver.Filesystems, ", "))
	case !v.block && multiNode(mode):
		return v, status.Errorf(codes.FailedPrecondition,
			"volume %s is a disk, whose filesystem only one node may mount: %s ReadWriteOnce", id, remake)
	}
	return v, nil
}

func multiNode(mode csi.VolumeCapability_AccessMode_Mode) bool {
	return mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER ||
		mode == csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
}
