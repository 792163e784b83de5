package node_test

import (
	"os"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
)

// mountAsKubevirtCSI does what that driver's stage and publish do: it leaves the staging path unmounted, and mounts the
// device at the pod's path.
func (v *testVolume) mountAsKubevirtCSI(pod string) string {
	m, fsType, target := v.m, v.capability.GetMount().GetFsType(), v.m.path(pod)
	m.run("mkfs", "-t", fsType, v.disk.Path)
	m.Expect(os.Mkdir(target, 0o750)).To(Succeed())
	m.run("mount", "-t", fsType, "-o", map[string]string{"ext4": "defaults", "xfs": "nouuid"}[fsType], v.disk.Path, target)
	m.Expect(write(target, "old data")).To(Succeed())
	return target
}

func TestAVolumeThatKubevirtCSIMountedServesANewPodBesideTheOldOne(t *testing.T) {
	for _, fsType := range []string{"ext4", "xfs"} {
		t.Run(fsType, func(t *testing.T) {
			m := newMachine(t)
			v := m.blank(fsType).plug()
			old, fresh := v.mountAsKubevirtCSI("old"), m.path("new")

			m.Expect(v.publish(fresh, false)).To(Succeed())
			m.Expect(read(fresh)).To(Equal("old data"))
			m.Expect(write(fresh, "new data")).To(Succeed())
			m.Expect(read(old)).To(Equal("new data"))

			m.Expect(v.unpublish(old)).To(Succeed())
			v.release(fresh)
		})
	}
}

func TestAVolumeThatKubevirtCSIMountedIsMeasuredGrownAndReleased(t *testing.T) {
	m := newMachine(t)
	v := m.blank("xfs").plug()
	old := v.mountAsKubevirtCSI("old")

	m.Expect(os.Truncate(v.File, 3*diskSize)).To(Succeed())
	m.Expect(v.disk.Resize()).To(Succeed())
	m.Expect(v.expand(old)).To(Succeed())
	m.Expect(v.usage(old)[0].GetTotal()).To(BeNumerically(">", 2*diskSize))
	v.release(old)
}

func TestARestartedKubeletFindsTheMountOfKubevirtCSIGoodAndGetsReadOnlyAtLast(t *testing.T) {
	m := newMachine(t)
	v := m.blank("ext4").plug()
	old := v.mountAsKubevirtCSI("old")
	before := m.mountsAt(old)

	m.Expect(m.mountsAt(v.use("old"))).To(Equal(before))

	m.Expect(v.publish(old, true)).To(Succeed())
	m.Expect(read(old)).To(Equal("old data"))
	m.Expect(write(old, "no")).To(MatchError(syscall.EROFS))
	v.release(old)
}
