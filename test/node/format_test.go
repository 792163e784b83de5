package node_test

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
)

func TestABlankDiskIsFormattedOnceAndKeepsItsFiles(t *testing.T) {
	for asked, made := range map[string]string{"": "ext4", "ext2": "ext2", "ext3": "ext3", "ext4": "ext4", "xfs": "xfs"} {
		t.Run("fsType "+asked, func(t *testing.T) {
			m := newMachine(t)
			v := m.blank(asked).plug()
			first := v.use("first")
			m.Expect(v.use("first")).To(Equal(first))
			m.Expect(m.mountsAt(v.staging)).To(HaveExactElements(HaveField("FSType", made)))
			m.Expect(m.mountsAt(first)).To(HaveLen(1))
			m.Expect(write(first, "kept")).To(Succeed())
			v.release(first)
			v.release(first)
			m.Expect(first).NotTo(BeAnExistingFile())

			m.Expect(read(v.use("second"))).To(Equal("kept"))
		})
	}
}

func TestAVirtioDiskIsFoundByTheStartOfALongSerial(t *testing.T) {
	m := newMachine(t)
	m.blank("").plug()
	v := m.blank("")
	v.Virtio = true
	m.Expect(m.mountsAt(v.plug().use("pod"))).To(HaveExactElements(HaveField("Source", v.disk.Path)))
}

func (v *testVolume) writeAt(offset int64, data string) {
	file, err := os.OpenFile(v.File, os.O_WRONLY, 0)
	v.m.Expect(err).NotTo(HaveOccurred())
	defer file.Close()
	v.m.Expect(file.WriteAt([]byte(data), offset)).Error().NotTo(HaveOccurred())
}

func (v *testVolume) expectUntouchedAndRefused(refusal OmegaMatcher) {
	v.m.t.Helper()
	before, err := checksum(v.disk.Path)
	v.m.Expect(err).NotTo(HaveOccurred())
	v.m.Expect(v.stage()).To(refusal)
	v.m.Expect(v.publish(v.m.path("pod"), false)).To(refusal)
	v.m.Expect(checksum(v.disk.Path)).To(Equal(before))
	v.m.Expect(v.disk.Mounted()).To(BeFalse())
}

// partitionTable is the end of a master boot record: one Linux partition of 1 MiB, and the signature.
var partitionTable = "\x00\x00\x00\x00\x83\x00\x00\x00\x00\x08\x00\x00\x00\x08\x00\x00" + strings.Repeat("\x00", 48) + "\x55\xaa"

func TestADiskThatHoldsAnythingElseIsLeftUntouched(t *testing.T) {
	for want, fill := range map[string]func(v *testVolume){
		"PTTYPE=dos":          func(v *testVolume) { v.writeAt(446, partitionTable) },
		"TYPE=swap":           func(v *testVolume) { v.m.run("mkswap", v.File) },
		"TYPE=crypto_LUKS":    func(v *testVolume) { v.writeAt(0, "LUKS\xba\xbe\x00\x01") },
		"TYPE=jbd":            func(v *testVolume) { v.m.run("mke2fs", "-O", "journal_dev", v.File, "8M") },
		"holds xfs, not ext4": func(v *testVolume) { v.m.run("mkfs.xfs", v.File) },
	} {
		t.Run(want, func(t *testing.T) {
			v := newMachine(t).blank("ext4")
			fill(v)
			v.plug().expectUntouchedAndRefused(failWith(codes.FailedPrecondition, want))
		})
	}
}

func TestADiskWithTwoSignaturesIsLeftUntouched(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4")
	m.run("mkfs.ext4", v.File)
	v.writeAt(64<<10+64, "_BHRfS_M") // btrfs
	v.plug().expectUntouchedAndRefused(MatchError(ContainSubstring("cannot tell what disk")))
}

func TestADiskThatCannotBeReadIsNotTakenForBlank(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	m.Expect(os.Truncate(v.File, 0)).To(Succeed())
	m.Expect(v.disk.Resize()).To(Succeed())
	m.Expect(v.stage()).To(MatchError(ContainSubstring("cannot tell what disk")))
}

func TestABlankDiskIsNotFormattedToBeRead(t *testing.T) {
	newMachine(t).blank("ext4", "ro").plug().expectUntouchedAndRefused(failWith(codes.FailedPrecondition, "never formatted"))
}

func TestAFilesystemIsRepairedBeforeItIsMounted(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4")
	m.run("mkfs.ext4", v.File)
	m.run("debugfs", "-w", "-R", "set_super_value state 2", v.File)
	m.Expect(m.run("dumpe2fs", "-h", v.File)).To(ContainSubstring("with errors"))

	v.release(v.plug().use("pod"))
	m.Expect(m.run("dumpe2fs", "-h", v.disk.Path)).NotTo(ContainSubstring("with errors"))
}

func TestAFilesystemThatNeedsAPersonIsNotMounted(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4")
	m.run("mkfs.ext4", v.File)
	m.run("debugfs", "-w", "-R", "clri <2>", v.File) // The root directory.
	m.run("debugfs", "-w", "-R", "set_super_value state 2", v.File)

	m.Expect(v.plug().stage()).To(failWith(codes.FailedPrecondition, "needs a repair by hand"))
	m.Expect(v.disk.Mounted()).To(BeFalse())
}
