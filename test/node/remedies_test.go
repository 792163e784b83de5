package node_test

import (
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
)

func TestARefusedFilesystemKeepsItsFilesOnceItsVolumeIsMadeAgainAsAdvised(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	pod := v.use("first")
	m.Expect(write(pod, "kept")).To(Succeed())
	v.release(pod)

	v.capability.GetMount().FsType = "xfs"
	v.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	m.Expect(v.stage()).To(failWith(codes.FailedPrecondition, "again with ReadWriteOnce"))
	v.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	m.Expect(v.stage()).To(failWith(codes.FailedPrecondition, "again with fsType ext4"))
	v.capability.GetMount().FsType = "ext4"
	m.Expect(read(v.use("second"))).To(Equal("kept"))
}

func TestDataWithoutAFilesystemIsReadOnceItsVolumeIsMadeAgainAsABlockDevice(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	v.overwrite(0, []byte("raw"))
	m.Expect(v.stage()).To(failWith(codes.FailedPrecondition, "again with volumeMode Block"))
	v.capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	device, err := os.Open(v.use("pod"))
	m.Expect(err).NotTo(HaveOccurred())
	defer device.Close()
	start := make([]byte, 3)
	m.Expect(device.Read(start)).To(Equal(3))
	m.Expect(string(start)).To(Equal("raw"))
}
