package node_test

import (
	"bytes"
	"os"
	"testing"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

func (v *testVolume) overwrite(offset int64, data []byte) {
	device, err := os.OpenFile(v.disk.Path, os.O_WRONLY|os.O_SYNC, 0)
	v.m.Expect(err).NotTo(HaveOccurred())
	defer device.Close()
	v.m.Expect(device.WriteAt(data, offset)).To(Equal(len(data)))
}

func (v *testVolume) expectLeftUntouched() {
	v.m.t.Helper()
	before, err := checksum(v.File)
	v.m.Expect(err).NotTo(HaveOccurred())
	v.m.Expect(v.stage()).To(failWith(codes.FailedPrecondition, "no filesystem signature but holds data"))
	v.m.Expect(checksum(v.File)).To(Equal(before))
}

func TestAFreshVolumeIsFormattedOnceWhateverItsBlocksHold(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	v.overwrite(0, bytes.Repeat([]byte("dirty"), mebibyte))
	v.expectLeftUntouched()

	v.attachment = map[string]string{driver.FreshKey: "true"}
	pod := v.use("first")
	m.Expect(write(pod, "precious")).To(Succeed())
	v.release(pod)

	v.overwrite(0, make([]byte, 4096))
	v.expectLeftUntouched()
	m.run("sh", "-c", `e2fsck -y "$0"; [ $? -le 1 ]`, v.disk.Path)
	m.Expect(read(v.use("second"))).To(Equal("precious"))
}

func TestOneByteInTheMiddleOfARawVolumeKeepsItFromBeingFormatted(t *testing.T) {
	m := newMachine(t)
	v := m.blank("").plug()
	v.overwrite(diskSize/2+1, []byte{1})
	v.expectLeftUntouched()

	// Removing signatures, as "to wipe" often means, is not enough.
	m.run("wipefs", "--all", v.disk.Path)
	m.Expect(v.stage()).To(failWith(codes.FailedPrecondition, "fill the disk with zeros"))
	v.overwrite(0, make([]byte, diskSize))
	v.use("pod")
}
