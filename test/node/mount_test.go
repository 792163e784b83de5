package node_test

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"

	"github.com/capi-berth/berth/internal/record"
)

func TestMountOptionsReachThePod(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4", "noatime", "noexec", "commit=42").plug()
	m.Expect(v.publish(m.path("reader"), true)).To(Succeed())
	for _, target := range []string{v.use("writer"), m.path("reader")} {
		m.Expect(m.mountsAt(target)).To(HaveExactElements(And(
			HaveField("Options", ContainSubstring("noexec,noatime")),
			HaveField("VFSOptions", ContainSubstring("commit=42")),
		)))
	}
}

func TestAReaderCannotWriteWhileAWriterCan(t *testing.T) {
	m := newMachine(t)
	v := m.blank("").plug()
	writer, reader := v.use("writer"), m.path("reader")
	for range 2 {
		m.Expect(v.publish(reader, true)).To(Succeed())
	}
	m.Expect(write(reader, "no")).To(MatchError(syscall.EROFS))
	m.Expect(write(writer, "yes")).To(Succeed())
	m.Expect(read(reader)).To(Equal("yes"))
	m.Expect(v.publish(reader, false)).To(failWith(codes.AlreadyExists, "read-only true"))

	m.Expect(v.unpublish(reader)).To(Succeed())
	v.release(writer)
}

func TestADiskThatIsAttachedReadOnlyIsMountedReadOnly(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			m := newMachine(t)
			v := m.blank(fsType).plug()
			m.Expect(write(v.use("pod"), "kept")).To(Succeed())
			v.release(m.path("pod"))
			m.Expect(v.disk.Unplug()).To(Succeed())

			v.ReadOnly = true
			v.plug().use("pod")
			m.Expect(read(v.use("pod"))).To(Equal("kept"))
			m.Expect(write(m.path("pod"), "no")).To(MatchError(syscall.EROFS))
		})
	}
}

func TestAnXFSCloneMountsBesideItsSourceAndFillsItsLargerDisk(t *testing.T) {
	m := newMachine(t)
	source, clone := m.blank("xfs").plug(), m.blank("xfs")
	m.Expect(write(source.use("source"), "copied")).To(Succeed())
	source.release(m.path("source"))
	m.run("cp", "--sparse=always", source.File, clone.File)
	m.Expect(os.Truncate(clone.File, 3*diskSize)).To(Succeed())

	source.use("source")
	m.Expect(read(clone.plug().use("clone"))).To(Equal("copied"))
	m.Expect(clone.usage(m.path("clone"))[0].GetTotal()).To(BeNumerically(">", 2*diskSize))
}

func TestARawVolumeIsTheDiskItselfAndIsNeverFormatted(t *testing.T) {
	m := newMachine(t)
	v := m.blank("raw")
	v.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	v.writeAt(0, "raw bytes")
	before, err := checksum(v.File)
	m.Expect(err).NotTo(HaveOccurred())

	v.plug().use("pod")
	m.Expect(checksum(v.use("pod"))).To(Equal(before))
	m.Expect(m.mountsAt(m.path("pod"))).To(HaveLen(1))
	m.Expect(v.usage(m.path("pod"))).To(HaveExactElements(HaveField("Total", BeEquivalentTo(diskSize))))
	v.release(m.path("pod"))
	m.Expect(m.path("pod")).NotTo(BeAnExistingFile())
}

func TestUsageFollowsWhatIsWritten(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	before := v.usage(v.use("pod"))
	m.Expect(write(m.path("pod"), strings.Repeat("x", mebibyte))).To(Succeed())

	after := v.usage(m.path("pod"))
	m.Expect(after).To(HaveExactElements(
		And(HaveField("Unit", csi.VolumeUsage_BYTES), HaveField("Used", BeNumerically("~", before[0].GetUsed()+mebibyte, 64<<10))),
		And(HaveField("Unit", csi.VolumeUsage_INODES), HaveField("Used", before[1].GetUsed()+1)),
	))
}

func TestExpansionSucceedsOnlyOnceTheDiskHasGrown(t *testing.T) {
	for _, fsType := range []string{"xfs", "ext4", "raw"} {
		t.Run(fsType, func(t *testing.T) {
			m := newMachine(t)
			v, pod := m.blank(fsType).plug(), m.path("pod")
			m.Expect(v.stage()).To(Succeed())
			m.Expect(v.publish(pod, true)).To(Succeed())
			m.Expect(v.expand(pod)).To(failWith(codes.Unavailable, "ExpandDisks"))
			m.Expect(os.ReadFile(m.path("sys/block/sda/device/rescan"))).To(BeEquivalentTo("1"))
			if fsType == "ext4" {
				skipUnlessExt4GrowsOnline(t)
			}

			m.Expect(os.Truncate(v.File, 3*diskSize)).To(Succeed())
			m.Expect(v.disk.Resize()).To(Succeed())
			m.Expect(v.expand(pod)).To(Succeed())
			m.Expect(v.usage(pod)[0].GetTotal()).To(BeNumerically(">", 2*diskSize))
		})
	}
}

func TestAnExpansionThatFallsShortTakesWhatHasArrivedAndThenLetsPodsStart(t *testing.T) {
	m := newMachineIn(t, record.Node{VM: "infra/vm"}, time.Millisecond)
	v := m.blank("xfs").plug()
	pod := v.use("pod")
	m.Expect(os.Truncate(v.File, 3*diskSize-mebibyte)).To(Succeed())
	m.Expect(v.disk.Resize()).To(Succeed())
	m.Expect(v.expand(pod)).To(failWith(codes.Unavailable, "asked for"))
	m.Expect(v.usage(pod)[0].GetTotal()).To(BeNumerically(">", 2*diskSize))
	m.Eventually(v.expand).WithArguments(pod).Should(failWith(codes.FailedPrecondition, "asked for"))

	m.Expect(os.Truncate(v.File, 3*diskSize)).To(Succeed())
	m.Expect(v.disk.Resize()).To(Succeed())
	m.Expect(v.expand(pod)).To(Succeed())
}

func TestAFilesystemThatFailsToGrowIsInTheEndMountedAsItIs(t *testing.T) {
	m := newMachine(t)
	v := m.blank("xfs").plug()
	m.Expect(write(v.use("pod"), "kept")).To(Succeed())
	v.release(m.path("pod"))
	m.Expect(os.WriteFile(m.path("xfs_growfs"), []byte("#!/bin/sh\necho no luck; exit 1\n"), 0o755)).To(Succeed())
	t.Setenv("PATH", m.dir+":"+os.Getenv("PATH"))

	m.Expect(v.stage()).To(MatchError(ContainSubstring("no luck")))
	m.Eventually(v.stage).Should(Succeed())
	m.Expect(read(v.staging)).To(Equal("kept"))
}

func TestAPathInUseByAnotherDiskIsRefused(t *testing.T) {
	m := newMachine(t)
	first, second := m.blank("").plug(), m.blank("").plug()
	pod := first.use("pod")
	m.Expect(second.publish(pod, false)).To(failWith(codes.AlreadyExists, first.disk.Path))
	second.staging = first.staging
	m.Expect(second.stage()).To(failWith(codes.AlreadyExists, first.disk.Path))
	m.Expect(m.mountsAt(pod)).To(HaveExactElements(HaveField("Source", first.disk.Path)))
}

func TestTheMountsOfADiskThatLeftAreReplacedWhenItReturns(t *testing.T) {
	m := newMachine(t)
	v := m.blank("xfs").plug()
	pod := v.use("pod")
	m.Expect(write(pod, "kept")).To(Succeed())
	m.run("xfs_io", "-x", "-c", "syncfs", "-c", "shutdown", pod)
	m.Expect(v.disk.Unplug()).To(Succeed())

	m.Expect(read(v.plug().use("pod"))).To(Equal("kept"))
	m.Expect(m.mountsAt(pod)).To(HaveExactElements(HaveField("Source", v.disk.Path)))
}

func TestAFilesystemThatHasFailedCanStillBeReleased(t *testing.T) {
	m := newMachine(t)
	v := m.blank("xfs").plug()
	pod := v.use("pod")
	m.run("xfs_io", "-x", "-c", "shutdown", pod)
	m.Expect(os.Stat(pod)).Error().To(MatchError(syscall.EIO))

	v.release(pod)
	m.Expect(pod).NotTo(BeAnExistingFile())
}

func TestUnpublishNeverDeletesFiles(t *testing.T) {
	m := newMachine(t)
	v, pod := m.blank("").plug(), m.path("pod")
	m.Expect(os.Mkdir(pod, 0o750)).To(Succeed())
	m.Expect(write(pod, "under the mount")).To(Succeed())
	v.use("pod")

	m.Expect(v.unpublish(pod)).To(MatchError(syscall.ENOTEMPTY))
	m.Expect(read(pod)).To(Equal("under the mount"))
}
