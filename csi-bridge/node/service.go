// Package node is the CSI node plugin. It runs in a tenant's VM, and mounts hot-plugged disks, which it finds by their serials,
// and NFS exports. It speaks to nothing but kubelet, the tenant's API server and the servers of those exports.
package node

import (
	"cmp"
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/record"
)

// DefaultMaxVolumes leaves 16 of the 256 disks that KubeVirt allows a VM for the machine's own.
const DefaultMaxVolumes = 240

// Host describes the machine that the service runs on.
type Host struct {
	// Sys and Dev are where its sysfs and its device nodes are mounted.
	Sys, Dev string
	// Marks is a folder that outlives the plugin, for noting which fresh volumes it has mounted.
	Marks string
	// DiskWait bounds the wait for a disk to appear or to grow.
	DiskWait time.Duration
	// MaxVolumes is how many volumes the scheduler may put on it; 0 is no limit.
	MaxVolumes int64
}

// Service is the CSI node service.
type Service struct {
	csi.UnimplementedNodeServer

	host    Host
	self    record.Node
	mounter *mount.SafeFormatAndMount
	volumes driver.Locks
	growth  resizeFailures
	scans   scans
	// asking holds the calls that wait for an NFS server, so that one which hangs keeps one thread for each.
	asking singleflight.Group
}

// NewService returns the service of the VM that the record names.
func NewService(host Host, self record.Node) *Service {
	return &Service{host: host, self: self, mounter: mount.NewSafeFormatAndMount(mount.New(""), exec.New())}
}

// NodeGetInfo returns the VM's namespace/name, and its region and zone where they are certain.
func (s *Service) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	segments := map[string]string{driver.TopologyKey: driver.TopologyValue}
	if s.self.Region != "" {
		segments[corev1.LabelTopologyRegion] = s.self.Region
	}
	if s.self.Zone != "" {
		segments[corev1.LabelTopologyZone] = s.self.Zone
	}
	return &csi.NodeGetInfoResponse{
		NodeId:             s.self.VM,
		MaxVolumesPerNode:  s.maxVolumes(),
		AccessibleTopology: &csi.Topology{Segments: segments},
	}, nil
}

// maxVolumes is the lower of the plugin's limit and the VM's. Either is 0 if there is none.
func (s *Service) maxVolumes() int64 {
	return cmp.Or(min(s.host.MaxVolumes, s.self.MaxVolumes), s.host.MaxVolumes, s.self.MaxVolumes)
}

// NodeGetCapabilities leaves out VOLUME_MOUNT_GROUP, so that kubelet applies a pod's fsGroup itself.
func (*Service) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}
