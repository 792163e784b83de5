package node

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"
	exectest "k8s.io/utils/exec/testing"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

// blkidOnly returns a service on which blkid gives one answer. Any further program panics, and mounts are only recorded.
func (g guest) blkidOnly(output string, failure error) (*Service, *mount.FakeMounter) {
	blkid := func(program string, _ ...string) exec.Cmd {
		g.Expect(program).To(Equal("blkid"))
		return &exectest.FakeCmd{CombinedOutputScript: []exectest.FakeAction{
			func() ([]byte, []byte, error) { return []byte(output), nil, failure },
		}}
	}
	mounts := mount.NewFakeMounter(nil)
	programs := &exectest.FakeExec{CommandScript: []exectest.FakeCommandAction{blkid}}
	return &Service{host: g.Host, mounter: mount.NewSafeFormatAndMount(mounts, programs)}, mounts
}

func stageRequest(t *testing.T) *csi.NodeStageVolumeRequest {
	return &csi.NodeStageVolumeRequest{
		VolumeId:          "pvc-1",
		StagingTargetPath: t.TempDir(),
		VolumeContext:     map[string]string{driver.SerialKey: uid},
		VolumeCapability: &csi.VolumeCapability{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		},
	}
}

func TestNoDoubtfulProbeLeadsToAFormat(t *testing.T) {
	nothing := exectest.FakeExitError{Status: blkidFoundNothing}
	for name, tc := range map[string]struct {
		output  string
		failure error
		spoil   func(device string) error
	}{
		"blkid is missing":                 {failure: exec.ErrExecutableNotFound},
		"blkid is killed":                  {failure: exectest.FakeExitError{Status: -1}},
		"blkid finds two signatures":       {failure: exectest.FakeExitError{Status: 8}},
		"blkid finds nothing, and says so": {failure: nothing, output: "blkid: error: Input/output error"},
		"blkid succeeds and names nothing": {},
		"a partition table":                {output: "DEVNAME=/dev/sdb\nPTTYPE=gpt\n"},
		"a label that reads like a type":   {output: "LABEL=my\\ TYPE=ext4\nTYPE=vfat\n"},
		"the disk has no size":             {failure: nothing, spoil: func(device string) error { return os.Truncate(device, 0) }},
		"the disk cannot be read": {failure: nothing, spoil: func(device string) error {
			os.Remove(device)
			return os.Mkdir(device, 0o755)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.add("sdb", scsi(uid))
			if tc.spoil != nil {
				g.Expect(tc.spoil(filepath.Join(g.Dev, "sdb"))).To(Succeed())
			}
			service, mounts := g.blkidOnly(tc.output, tc.failure)
			g.Expect(service.NodeStageVolume(t.Context(), stageRequest(t))).Error().To(MatchError(ContainSubstring("left untouched")))
			g.Expect(mounts.GetLog()).To(BeEmpty())
		})
	}
}

func TestADiskThatIsSmallerThanItsVolumeIsNotStaged(t *testing.T) {
	g := newGuest(t)
	g.add("sdb", scsi(uid))
	service, _ := g.blkidOnly("", nil)
	request := stageRequest(t)
	request.VolumeCapability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	request.VolumeContext[driver.SizeKey] = "4096"
	g.Expect(service.NodeStageVolume(t.Context(), request)).Error().To(failWith(codes.Unavailable, "of the 4096 asked for"))
	g.Expect(os.Truncate(filepath.Join(g.Dev, "sdb"), 4096)).To(Succeed())
	g.Expect(service.NodeStageVolume(t.Context(), request)).Error().NotTo(HaveOccurred())
}

func TestAVolumeThatCannotBeServedIsRefusedByStageAndPublish(t *testing.T) {
	for name, tc := range map[string]struct {
		change  func(*csi.NodeStageVolumeRequest)
		refusal OmegaMatcher
	}{
		"no serial, which the root disk would match": {
			func(r *csi.NodeStageVolumeRequest) { r.VolumeContext = nil },
			failWith(codes.InvalidArgument, "volumeAttributes.serial"),
		},
		"a blank serial": {
			func(r *csi.NodeStageVolumeRequest) { r.VolumeContext[driver.SerialKey] = " " },
			failWith(codes.InvalidArgument, "no serial"),
		},
		"a size that is no number": {
			func(r *csi.NodeStageVolumeRequest) { r.VolumeContext[driver.SizeKey] = "1Gi" },
			failWith(codes.InvalidArgument, "not a number of bytes"),
		},
		"an export that is no URL": {
			func(r *csi.NodeStageVolumeRequest) {
				r.PublishContext = map[string]string{driver.ExportKey: "server:/folder"}
			},
			failWith(codes.InvalidArgument, "no URL of an NFS export"),
		},
		"another filesystem": {
			func(r *csi.NodeStageVolumeRequest) { r.VolumeCapability.GetMount().FsType = "btrfs" },
			failWith(codes.InvalidArgument, "ext4, xfs"),
		},
		"no access type": {
			func(r *csi.NodeStageVolumeRequest) { r.VolumeCapability.AccessType = nil },
			failWith(codes.InvalidArgument, "access type"),
		},
		"a filesystem for many nodes": {
			func(r *csi.NodeStageVolumeRequest) {
				r.VolumeCapability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
			},
			failWith(codes.FailedPrecondition, "its claim again with ReadWriteOnce"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.add("sdb", scsi(uid))
			service, _ := g.blkidOnly("", nil)
			request := stageRequest(t)
			tc.change(request)
			g.Expect(service.NodeStageVolume(t.Context(), request)).Error().To(tc.refusal)
			g.Expect(service.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
				VolumeId: request.VolumeId, StagingTargetPath: request.StagingTargetPath, TargetPath: t.TempDir(),
				VolumeCapability: request.VolumeCapability, VolumeContext: request.VolumeContext, PublishContext: request.PublishContext,
			})).Error().To(tc.refusal)
		})
	}
}
