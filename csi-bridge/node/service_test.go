package node

import (
	"context"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"

	"github.com/capi-berth/berth/internal/record"
)

func TestTheLowerOfThePluginsAndTheVMsLimitIsAdvertised(t *testing.T) {
	for _, c := range []struct{ plugin, vm, want int64 }{{240, 0, 240}, {240, 10, 10}, {3, 10, 3}, {0, 10, 10}, {0, 0, 0}} {
		service := NewService(Host{MaxVolumes: c.plugin}, record.Node{VM: "infra/vm", MaxVolumes: c.vm})
		NewWithT(t).Expect(service.NodeGetInfo(t.Context(), &csi.NodeGetInfoRequest{})).To(HaveField("MaxVolumesPerNode", c.want), "%+v", c)
	}
}

func TestNoCallTakesItsDeadlineForSuccess(t *testing.T) {
	g := newGuest(t)
	service, mounts := g.blkidOnly("", nil)
	stage, target := stageRequest(t), t.TempDir()
	id, staging := stage.VolumeId, stage.StagingTargetPath
	g.Expect(service.volumes.Lock(t.Context(), id)).Error().NotTo(HaveOccurred(), "as a call that hangs holds it")
	late, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()

	aborted := failWith(codes.Aborted, "still in progress")
	g.Expect(service.NodeStageVolume(late, stage)).Error().To(aborted)
	g.Expect(service.NodePublishVolume(late, &csi.NodePublishVolumeRequest{
		VolumeId: id, StagingTargetPath: staging, TargetPath: target, VolumeCapability: stage.VolumeCapability, VolumeContext: stage.VolumeContext,
	})).Error().To(aborted)
	g.Expect(service.NodeExpandVolume(late, &csi.NodeExpandVolumeRequest{VolumeId: id, VolumePath: target})).Error().To(aborted)
	g.Expect(service.NodeUnpublishVolume(late, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})).Error().To(aborted)
	g.Expect(service.NodeUnstageVolume(late, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: staging})).Error().To(aborted)
	g.Expect(mounts.GetLog()).To(BeEmpty())
	g.Expect(target).To(BeADirectory())
}
