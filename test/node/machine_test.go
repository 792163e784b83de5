package node_test

import (
	"bufio"
	"context"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	. "github.com/onsi/gomega"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/capi-berth/berth/csi-bridge/driver"
	"github.com/capi-berth/berth/csi-bridge/node"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/kubelet"
)

const (
	mebibyte = 1 << 20
	// diskSize is a little more than the least that mkfs.xfs accepts.
	diskSize = 320 * mebibyte
)

// machine is the node service in this process, with loop devices for disks and the test in kubelet's place.
type machine struct {
	*WithT
	*node.Service
	t     *testing.T
	ctx   context.Context
	dir   string
	disks *kubelet.Disks
}

func newMachine(t *testing.T) *machine {
	return newMachineIn(t, record.Node{VM: "infra/vm"}, time.Second)
}

func newMachineIn(t *testing.T, self record.Node, diskWait time.Duration) *machine {
	m := &machine{WithT: NewWithT(t), t: t, ctx: t.Context(), dir: t.TempDir()}
	// The temporary folder may forbid device nodes. Detaching this mount also takes every mount under it.
	m.Expect(unix.Mount("machine", m.dir, "tmpfs", 0, "")).To(Succeed())
	host := node.Host{Sys: m.path("sys"), Dev: m.path("dev"), Marks: m.path("marks"), DiskWait: diskWait}
	m.Expect(os.MkdirAll(m.path("sys/block"), 0o755)).To(Succeed())
	m.Expect(os.Mkdir(host.Dev, 0o755)).To(Succeed())
	m.Service, m.disks = node.NewService(host, self), kubelet.NewDisks(host.Sys, host.Dev)
	t.Cleanup(func() {
		m.Expect(unix.Unmount(m.dir, unix.MNT_DETACH)).To(Succeed())
		m.Expect(m.disks.Close()).To(Succeed())
	})
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) run(command ...string) string {
	m.t.Helper()
	output, err := exec.CommandContext(m.ctx, command[0], command[1:]...).CombinedOutput()
	m.Expect(err).NotTo(HaveOccurred(), string(output))
	return strings.TrimSpace(string(output))
}

// mountsAt returns the mounts at a path, lowest first.
func (m *machine) mountsAt(path string) []*mountinfo.Info {
	mounts, err := mountinfo.GetMounts(func(i *mountinfo.Info) (skip, stop bool) { return i.Mountpoint != path, false })
	m.Expect(err).NotTo(HaveOccurred())
	return mounts
}

// testVolume is a volume, with what kubelet would say about it.
type testVolume struct {
	m *machine
	kubelet.DiskSpec
	disk       *kubelet.Disk
	staging    string
	capability *csi.VolumeCapability
	// attachment is the publish context.
	attachment map[string]string
}

// blank returns a volume that is not yet plugged. Its serial is a UID, as kubevirt-csi's are. The fsType "raw" asks for
// a block device.
func (m *machine) blank(fsType string, mountFlags ...string) *testVolume {
	serial := string(uuid.NewUUID())
	v := &testVolume{m: m, DiskSpec: kubelet.DiskSpec{File: m.path(serial + ".img"), Serial: serial}, staging: m.path(serial)}
	v.capability = &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: mountFlags}},
	}
	if fsType == "raw" {
		v.capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	m.Expect(os.Mkdir(v.staging, 0o750)).To(Succeed())
	m.Expect(os.WriteFile(v.File, nil, 0o600)).To(Succeed())
	m.Expect(os.Truncate(v.File, diskSize)).To(Succeed())
	return v
}

func (v *testVolume) plug() *testVolume {
	var err error
	v.disk, err = v.m.disks.Plug(v.DiskSpec)
	v.m.Expect(err).NotTo(HaveOccurred())
	return v
}

func (v *testVolume) attributes() map[string]string {
	return map[string]string{driver.SerialKey: v.Serial}
}

func (v *testVolume) stage() error {
	_, err := v.m.NodeStageVolume(v.m.ctx, &csi.NodeStageVolumeRequest{
		VolumeId: v.Serial, StagingTargetPath: v.staging, VolumeCapability: v.capability, VolumeContext: v.attributes(), PublishContext: v.attachment,
	})
	return err
}

func (v *testVolume) unstage() error {
	_, err := v.m.NodeUnstageVolume(v.m.ctx, &csi.NodeUnstageVolumeRequest{VolumeId: v.Serial, StagingTargetPath: v.staging})
	return err
}

func (v *testVolume) publish(target string, readOnly bool) error {
	_, err := v.m.NodePublishVolume(v.m.ctx, &csi.NodePublishVolumeRequest{
		VolumeId: v.Serial, StagingTargetPath: v.staging, VolumeCapability: v.capability, VolumeContext: v.attributes(),
		TargetPath: target, Readonly: readOnly, PublishContext: v.attachment,
	})
	return err
}

func (v *testVolume) unpublish(target string) error {
	_, err := v.m.NodeUnpublishVolume(v.m.ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: v.Serial, TargetPath: target})
	return err
}

// use stages the volume, publishes it for a pod, and returns the pod's path.
func (v *testVolume) use(pod string) string {
	v.m.t.Helper()
	v.m.Expect(v.stage()).To(Succeed())
	v.m.Expect(v.publish(v.m.path(pod), false)).To(Succeed())
	return v.m.path(pod)
}

func (v *testVolume) release(target string) {
	v.m.t.Helper()
	v.m.Expect(v.unpublish(target)).To(Succeed())
	v.m.Expect(v.unstage()).To(Succeed())
	v.m.Expect(v.disk.Mounted()).To(BeFalse())
}

// expand asks for three times the usual size.
func (v *testVolume) expand(target string) error {
	const size = 3 * diskSize
	_, err := v.m.NodeExpandVolume(v.m.ctx, &csi.NodeExpandVolumeRequest{
		VolumeId: v.Serial, VolumePath: target, StagingTargetPath: v.staging, VolumeCapability: v.capability,
		CapacityRange: &csi.CapacityRange{RequiredBytes: size},
	})
	return err
}

func (v *testVolume) usage(target string) []*csi.VolumeUsage {
	v.m.t.Helper()
	stats, err := v.m.NodeGetVolumeStats(v.m.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.Serial, VolumePath: target})
	v.m.Expect(err).NotTo(HaveOccurred())
	return stats.GetUsage()
}

// checksum covers every byte of a file.
func checksum(path string) (uint32, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	_, err = io.Copy(sum, bufio.NewReaderSize(file, mebibyte))
	return sum.Sum32(), err
}

func write(dir, text string) error {
	return os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o644)
}

func read(dir string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dir, "file"))
	return string(text), err
}

func failWith(code codes.Code, text string) OmegaMatcher {
	return And(WithTransform(status.Code, Equal(code)), MatchError(ContainSubstring(text)))
}

// skipUnlessExt4GrowsOnline skips where the kernel would refuse. xfs needs no such capability.
func skipUnlessExt4GrowsOnline(t *testing.T) {
	var held [2]unix.CapUserData
	NewWithT(t).Expect(unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0])).To(Succeed())
	if held[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		t.Skip("growing a mounted ext4 needs CAP_SYS_RESOURCE, which this sandbox withholds; the test in QEMU shows it")
	}
}
