package csi_test

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/internal/rules/classes"
)

const gibibyte = 1 << 30

var (
	filesystem = &csi.VolumeCapability{
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	block       = &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}, AccessMode: filesystem.AccessMode}
	sharedBlock = &csi.VolumeCapability{
		AccessType: block.AccessType,
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER},
	}
)

type change func(*csi.CreateVolumeRequest)

// claim returns what external-provisioner sends for a claim of 1 GiB.
func claim(class string, changes ...change) *csi.CreateVolumeRequest {
	request := &csi.CreateVolumeRequest{
		Name:               "pvc-" + string(uuid.NewUUID()),
		CapacityRange:      &csi.CapacityRange{RequiredBytes: gibibyte},
		VolumeCapabilities: []*csi.VolumeCapability{filesystem},
		Parameters:         map[string]string{classes.InfraClassParameter: class},
	}
	for _, change := range changes {
		change(request)
	}
	return request
}

func named(name string) change { return func(r *csi.CreateVolumeRequest) { r.Name = name } }

func sized(bytes int64) change {
	return func(r *csi.CreateVolumeRequest) { r.CapacityRange.RequiredBytes = bytes }
}

func as(capability *csi.VolumeCapability) change {
	return func(r *csi.CreateVolumeRequest) { r.VolumeCapabilities = []*csi.VolumeCapability{capability} }
}

func onBus(bus string) change {
	return func(r *csi.CreateVolumeRequest) { r.Parameters[classes.BusParameter] = bus }
}

// forWorkersIn names the workers' zones, the selected one's first. "" is a worker without a zone.
func forWorkersIn(zones ...string) change {
	var all []*csi.Topology
	for _, zone := range zones {
		segments := map[string]string{driver.TopologyKey: driver.TopologyValue}
		if zone != "" {
			segments[corev1.LabelTopologyZone] = zone
		}
		all = append(all, &csi.Topology{Segments: segments})
	}
	return func(r *csi.CreateVolumeRequest) {
		r.AccessibilityRequirements = &csi.TopologyRequirement{Requisite: all, Preferred: all}
	}
}

func cloneOf(id string) change {
	return func(r *csi.CreateVolumeRequest) {
		r.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
	}
}

func restoreOf(id string) change {
	return func(r *csi.CreateVolumeRequest) {
		r.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
	}
}

func (f *tenant) tryCreate(request *csi.CreateVolumeRequest) error {
	return errorOf(f.CreateVolume(f.ctx, request))
}

func (f *tenant) create(class string, changes ...change) *csi.Volume {
	f.t.Helper()
	response, err := f.CreateVolume(f.ctx, claim(class, changes...))
	f.Expect(err).NotTo(HaveOccurred())
	return response.GetVolume()
}

func (f *tenant) publication(volume *csi.Volume, vm string, capability *csi.VolumeCapability) *csi.ControllerPublishVolumeRequest {
	return &csi.ControllerPublishVolumeRequest{
		VolumeId: volume.GetVolumeId(), VolumeContext: volume.GetVolumeContext(), NodeId: f.namespace + "/" + vm, VolumeCapability: capability,
	}
}

func (f *tenant) publish(volume *csi.Volume, vm string) error {
	return errorOf(f.ControllerPublishVolume(f.ctx, f.publication(volume, vm, filesystem)))
}

func (f *tenant) unpublish(volume *csi.Volume, vm string) error {
	return errorOf(f.ControllerUnpublishVolume(f.ctx, &csi.ControllerUnpublishVolumeRequest{VolumeId: volume.GetVolumeId(), NodeId: f.namespace + "/" + vm}))
}

func (f *tenant) delete(volume *csi.Volume) error {
	return errorOf(f.DeleteVolume(f.ctx, &csi.DeleteVolumeRequest{VolumeId: volume.GetVolumeId()}))
}

func (f *tenant) expand(volume *csi.Volume, bytes int64) (int64, error) {
	response, err := f.ControllerExpandVolume(f.ctx, &csi.ControllerExpandVolumeRequest{
		VolumeId: volume.GetVolumeId(), CapacityRange: &csi.CapacityRange{RequiredBytes: bytes},
	})
	return response.GetCapacityBytes(), err
}

func (f *tenant) trySnapshot(volume *csi.Volume, parameters map[string]string) (*csi.Snapshot, error) {
	response, err := f.CreateSnapshot(f.ctx, &csi.CreateSnapshotRequest{
		Name: "snapshot-" + string(uuid.NewUUID()), SourceVolumeId: volume.GetVolumeId(), Parameters: parameters,
	})
	return response.GetSnapshot(), err
}

func (f *tenant) snapshot(volume *csi.Volume) string {
	f.t.Helper()
	snapshot, err := f.trySnapshot(volume, nil)
	f.Expect(err).NotTo(HaveOccurred())
	return snapshot.GetSnapshotId()
}

func (f *tenant) deleteSnapshot(id string) error {
	return errorOf(f.DeleteSnapshot(f.ctx, &csi.DeleteSnapshotRequest{SnapshotId: id}))
}

// published returns the node IDs of every listed volume.
func (f *tenant) published() (map[string][]string, error) {
	response, err := f.ListVolumes(f.ctx, &csi.ListVolumesRequest{})
	nodes := map[string][]string{}
	for _, entry := range response.GetEntries() {
		nodes[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
	}
	return nodes, err
}

// hurried returns a function for Eventually that makes a call with a short deadline, as an impatient sidecar would.
func (f *tenant) hurried(call func(*tenant) error) func() error {
	return func() error {
		impatient := *f
		var cancel context.CancelFunc
		impatient.ctx, cancel = context.WithTimeout(f.ctx, time.Second)
		defer cancel()
		return call(&impatient)
	}
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func errorOf[T any](_ T, err error) error { return err }

func failWith(code codes.Code, words string) OmegaMatcher {
	return And(WithTransform(status.Code, Equal(code)), MatchError(ContainSubstring(words)))
}

func zonesOf(volume *csi.Volume) []string {
	var zones []string
	for _, topology := range volume.GetAccessibleTopology() {
		zones = append(zones, topology.GetSegments()[corev1.LabelTopologyZone])
	}
	return zones
}
