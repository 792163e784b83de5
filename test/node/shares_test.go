package node_test

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"

	"github.com/capi-berth/berth/csi-bridge/driver"
)

// A guest sees the test's loopback at this address.
const (
	steady = "nfs://10.0.2.2:2049/volumes/"
	frozen = "nfs://10.0.2.2:2050/volumes/"
)

// This test has two halves. Outside, it runs two NFS servers and two guests. Inside each, it is kubelet.
func TestTwoGuestsShareAFilesystemInQEMU(t *testing.T) {
	if inGuest {
		shareInGuest(t)
		return
	}
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest's kernel is for amd64")
	}
	t.Parallel()
	m := newMachine(t)
	server := m.serveNFS(2049, "1, 2", "new/disk.img", "sanity/disk.img", "old/disk.img", "old/data/file", "young/disk.img", "young/data/file", "young/left-behind")
	other := m.serveNFS(2050, "1", "new/disk.img")
	initramfs := m.guestRoot()
	var guests []guest
	for _, role := range []string{"a", "b"} {
		guests = append(guests, m.bootGuest(initramfs, role, "-nic", "user,model=virtio-net-pci"))
	}
	meet := func(point string, meanwhile func()) {
		for _, g := range guests {
			g.await("at " + point)
		}
		meanwhile()
		for _, g := range guests {
			m.Expect(fmt.Fprintln(g.keyboard)).Error().NotTo(HaveOccurred())
		}
	}
	meet("written", func() {})
	meet("restart", func() {
		server.kill()
		server.start()
	})
	meet("written again", func() {})
	meet("freeze", func() { m.Expect(other.cmd.Process.Signal(syscall.SIGSTOP)).To(Succeed()) })
	for _, g := range guests {
		g.await("PASS")
	}

	m.Expect(os.ReadFile(server.file("new/data/a"))).To(BeEquivalentTo("before, after"))
	for _, unmoved := range []string{"old/data/file", "young/data/file", "young/left-behind"} {
		m.Expect(os.ReadFile(server.file(unmoved))).To(BeEquivalentTo(unmoved))
	}
	m.Expect(os.Readlink(server.file("old/.berth-layout"))).To(Equal("Root"))
}

var keyboard = bufio.NewScanner(os.Stdin)

// meet waits for the other guest, and for what the outer half does at that point.
func meet(point string) {
	fmt.Println("at", point)
	keyboard.Scan()
}

// share returns a volume as the controller has published it.
func (m *machine) share(export, layout string, mountFlags ...string) *testVolume {
	v := m.blank("", mountFlags...)
	v.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	v.attachment = map[string]string{driver.ExportKey: export, driver.LayoutKey: layout, driver.OptionsKey: "timeo=50"}
	return v
}

func shareInGuest(t *testing.T) {
	m := newMachine(t)
	self, err := os.Hostname()
	m.Expect(err).NotTo(HaveOccurred())
	peer := map[string]string{"a": "b", "b": "a"}[self]
	m.Expect(os.Chmod(filepath.Dir(m.dir), 0o755)).To(Succeed())

	v := m.share(steady+"new", "Data", "noatime")
	// As kubelet does, since the server starts in its grace period.
	m.Eventually(v.stage).Should(Succeed())
	pod, reader := m.path("pod"), m.path("reader")
	m.Eventually(v.publish).WithArguments(pod, false).Should(Succeed())
	m.Expect(v.publish(reader, true)).To(Succeed())
	m.Expect(m.mountsAt(pod)).To(HaveExactElements(And(HaveField("Options", ContainSubstring("noatime")), HaveField("VFSOptions", MatchRegexp("vers=4.2,.*hard.*timeo=50")))))
	m.Expect(write(reader, "refused")).To(MatchError(syscall.EROFS))
	m.Expect(v.usage(pod)[0].GetTotal()).To(BeNumerically("~", diskSize, diskSize/4))
	m.Expect(v.expand(pod)).To(Succeed())

	open, err := os.Create(filepath.Join(pod, self))
	m.Expect(err).NotTo(HaveOccurred())
	record := func(text string) {
		m.Expect(open.WriteString(text)).To(Equal(len(text)))
		m.Expect(open.Sync()).To(Succeed())
	}
	record("before")
	nonRoot := exec.Command("/busybox", "sh", "-c", "echo -n "+self+" >"+self+"-non-root")
	nonRoot.Dir, nonRoot.SysProcAttr = pod, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
	m.Expect(nonRoot.CombinedOutput()).To(BeEmpty())
	meet("written")
	m.Expect(os.ReadFile(filepath.Join(reader, peer))).To(BeEquivalentTo("before"))
	m.Expect(os.ReadFile(filepath.Join(pod, peer+"-non-root"))).To(BeEquivalentTo(peer))
	m.Expect(os.ReadDir(pod)).To(HaveLen(4), "the disk image is hidden")

	readOnlyMany := m.share(steady+"new", "Data")
	readOnlyMany.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	viewer := readOnlyMany.use("viewer")
	m.Expect(os.ReadFile(filepath.Join(viewer, peer+"-non-root"))).To(BeEquivalentTo(peer))
	m.Expect(write(viewer, "refused")).To(MatchError(syscall.EROFS))
	m.Expect(readOnlyMany.unpublish(viewer)).To(Succeed())
	m.Expect(readOnlyMany.unstage()).To(Succeed())

	meet("restart")
	record(", after")
	m.Expect(open.Close()).To(Succeed())
	meet("written again")
	m.Expect(os.ReadFile(filepath.Join(pod, peer))).To(BeEquivalentTo("before, after"))

	hung := m.share(frozen+"new", "Data")
	hungPod := hung.use("hung")
	m.Expect(m.mountsAt(hungPod)).To(HaveExactElements(HaveField("VFSOptions", ContainSubstring("vers=4.1"))))
	meet("freeze")
	if self == "a" {
		m.outliveAHungServer(hung, hungPod, pod)
		m.failQuickly()
		m.takeOverFromCozystack()
	} else {
		m.checkSanityOfShares(steady + "sanity")
	}
	m.Expect(v.unpublish(reader)).To(Succeed())
	m.Expect(v.unpublish(pod)).To(Succeed())
	m.Expect(v.unstage()).To(Succeed())
	m.Expect(m.mountsAt(v.staging)).To(BeEmpty())
	m.Expect(hung.unpublish(hungPod)).To(Succeed())
	m.Expect(hung.unstage()).To(Succeed())
}

func (m *machine) outliveAHungServer(hung *testVolume, hungPod, healthyPod string) {
	hurried := *m
	var cancel context.CancelFunc
	hurried.ctx, cancel = context.WithTimeout(m.ctx, 2*time.Second)
	defer cancel()
	m.Expect(m.NodeGetVolumeStats(hurried.ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: hung.Serial, VolumePath: hungPod})).Error().To(MatchError(ContainSubstring("does not answer")))
	second := m.share(frozen+"second", "Data")
	second.m = &hurried
	hurried.ctx, cancel = context.WithTimeout(m.ctx, 3*time.Second)
	defer cancel()
	m.Expect(second.stage()).To(failWith(codes.DeadlineExceeded, "10.0.2.2:2050"))
	m.Expect(m.mountsAt(second.staging)).To(BeEmpty())

	m.Expect(write(healthyPod, "unhindered")).To(Succeed())
	m.Expect(read(m.share(steady+"new", "Data").use("later"))).To(Equal("unhindered"))
	m.Expect(hung.unpublish(hungPod)).To(Succeed())
	m.Expect(hung.unstage()).To(Succeed())
	m.Expect(m.mountsAt(hung.staging)).To(BeEmpty())
}

func (m *machine) failQuickly() {
	for export, cause := range map[string]string{
		"nfs://linstor-csi-nfs.cozy-linstor.svc:1000/pvc": "search domains",
		"nfs://10.96.0.10:2049/pvc":                       "secondary network",
		"nfs://127.0.0.1:2049/pvc":                        "down or moving",
	} {
		m.Expect(m.share(export, "Data").stage()).To(And(failWith(codes.Unavailable, export), MatchError(ContainSubstring(cause))))
	}
	m.Expect(m.share(steady+"absent", "Data").stage()).To(failWith(codes.Internal, steady+"absent"))
}

// takeOverFromCozystack gives each volume a running pod, mounted as that driver does, and an attachment without a layout.
func (m *machine) takeOverFromCozystack() {
	for name, c := range map[string]struct{ folder, file string }{"old": {"", "data/file"}, "young": {"/data", "file"}} {
		v, running := m.share(steady+name, ""), m.path(name+"/first/mount")
		m.Expect(os.MkdirAll(running, 0o750)).To(Succeed())
		m.Expect(v.publish(m.path(name+"/early"), false)).To(failWith(codes.FailedPrecondition, "have the operator"))
		m.Expect(v.unstage()).To(Succeed())

		m.run("mount", "-t", "nfs", "-o", "nfsvers=4.2,port=2049,addr=10.0.2.2", "10.0.2.2:/volumes/"+name+c.folder, running)
		before := m.mountsAt(running)
		m.Expect(v.publish(running, false)).To(Succeed())
		m.Expect(v.publish(m.path(name+"/second/mount"), false)).To(Succeed())
		m.Expect(m.mountsAt(running)).To(Equal(before))
		for _, pod := range []string{running, m.path(name + "/second/mount")} {
			m.Expect(os.ReadFile(filepath.Join(pod, c.file))).To(WithTransform(func(text []byte) bool { return strings.HasSuffix(string(text), name+"/data/file") }, BeTrue()))
			m.Expect(v.unpublish(pod)).To(Succeed())
		}
		// With no pod left to show the layout, its record does.
		m.Expect(filepath.Join(v.use(name+"/third"), c.file)).To(BeARegularFile())
	}
}
