package node_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/capi-berth/berth/csi-bridge/node"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/testenv"
)

// guestInit runs one test of this binary as the guest's only job. busybox is off the PATH, so the tools are the image's.
const guestInit = `#!/busybox sh
/busybox mkdir -p /proc /sys /dev
/busybox mount -t proc proc /proc
/busybox mount -t sysfs sysfs /sys
/busybox mount -t devtmpfs dev /dev
/busybox depmod
/busybox modprobe -a crc32c_generic crct10dif_generic crc64_rocksoft_generic virtio_pci virtio_blk virtio_scsi sd_mod virtio_net nfsv4
/busybox hostname "$role"
/busybox ip link set lo up
/busybox ip link set eth0 up 2>/dev/null && /busybox ip address add 10.0.2.15/24 dev eth0
PATH=/usr/sbin BERTH_IN_GUEST=1 /node.test -test.run="^$test\$"
/busybox poweroff -f
`

var inGuest = os.Getenv("BERTH_IN_GUEST") != ""

// guestDisks have serials of a UID's length, as kubevirt-csi gives them.
var guestDisks = []struct{ device, serial string }{
	{"scsi-hd", "6f1c2a9e-53b7-4d08-9c41-0e7a5b3d8f26"},
	{"virtio-blk-pci", "b04d7e31-8a6c-42f5-b9d3-71c58e2a6f90"},
}

// This test has two halves. Outside, it is QEMU's operator; inside, it is kubelet, with real disks and a real sysfs.
func TestHotPluggedDisksAreFoundAndGrownInQEMU(t *testing.T) {
	if inGuest {
		useGuestDisks(t)
		return
	}
	if runtime.GOARCH != "amd64" {
		t.Skip("the guest's kernel is for amd64")
	}
	t.Parallel()
	m := newMachine(t)
	g := m.bootGuest(m.guestRoot(), "guest", "-device", "virtio-scsi-pci")
	command := func(format string, args ...any) {
		m.Expect(fmt.Fprintf(g.monitor, format+"\n", args...)).Error().NotTo(HaveOccurred())
	}
	for i, disk := range guestDisks {
		g.await("plug " + disk.serial)
		command("drive_add 0 if=none,id=d%d,format=raw,file=%s", i, m.blank("").File)
		command("device_add %s,drive=d%d,serial=%s", disk.device, i, disk.serial)
		g.await("grow " + disk.serial)
		command("block_resize d%d %dB", i, 3*diskSize)
	}
	g.await("PASS")
}

func useGuestDisks(t *testing.T) {
	m := newMachine(t)
	m.Service = node.NewService(node.Host{Sys: "/sys", Dev: "/dev", DiskWait: 3 * time.Minute}, record.Node{})
	for _, disk := range guestDisks {
		v := m.blank("ext4")
		v.Serial = disk.serial
		fmt.Println("plug", disk.serial)
		pod := v.use(disk.device)
		m.Expect(read(pod)).Error().To(MatchError(os.ErrNotExist))
		m.Expect(write(pod, "kept")).To(Succeed())
		m.Expect(v.usage(pod)[0].GetTotal()).To(BeNumerically("<", diskSize))

		fmt.Println("grow", disk.serial)
		m.Expect(v.expand(pod)).To(Succeed())
		m.Expect(v.usage(pod)[0].GetTotal()).To(BeNumerically(">", 2*diskSize))
		m.Expect(read(pod)).To(Equal("kept"))
	}
}

// guest is a QEMU that runs the calling test's other half.
type guest struct {
	*WithT
	console  *gbytes.Buffer
	keyboard io.Writer
	monitor  net.Conn
}

func (g guest) await(line string) {
	g.Eventually(g.console).Should(gbytes.Say(line + "|FAIL|panic"))
	if strings.Contains(string(g.console.Contents()), "FAIL") {
		g.Eventually(g.console.Closed).Should(BeTrue())
	}
	g.Expect(string(g.console.Contents())).NotTo(MatchRegexp("FAIL|panic"))
}

// bootGuest starts QEMU under software emulation. The role is the guest's hostname.
func (m *machine) bootGuest(initramfs, role string, devices ...string) guest {
	// QEMU connects to the test, which spares a wait for its socket.
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	m.Expect(err).NotTo(HaveOccurred())
	defer listener.Close()
	qemu := exec.CommandContext(m.ctx, "qemu-system-x86_64", "-accel", "tcg", "-m", "768", "-nodefaults", "-no-reboot",
		"-display", "none", "-serial", "stdio", "-monitor", "tcp:"+listener.Addr().String(),
		"-kernel", testenv.Path(".tools", "guest-kernel", "vmlinuz"), "-initrd", initramfs, "-append", "console=ttyS0 quiet panic=-1 role="+role+" test="+m.t.Name())
	qemu.Args = append(qemu.Args, devices...)
	keyboard, err := qemu.StdinPipe()
	m.Expect(err).NotTo(HaveOccurred())
	console := gbytes.NewBuffer()
	qemu.Stdout, qemu.Stderr = console, console
	m.Expect(qemu.Start()).To(Succeed())
	ended := make(chan error, 1)
	go func() {
		ended <- qemu.Wait()
		console.Close() // Which ends any wait for a line.
		listener.Close()
	}()
	m.t.Cleanup(func() { <-ended })

	monitor, err := listener.Accept()
	m.Expect(err).NotTo(HaveOccurred(), "QEMU said: %s", console.Contents())
	m.t.Cleanup(func() { monitor.Close() })
	return guest{m.WithT, console, keyboard, monitor}
}

// guestRoot returns an initramfs of the image's Debian layer, the kernel's modules and this binary.
func (m *machine) guestRoot() string {
	root := m.path("root")
	self, err := os.Executable()
	m.Expect(err).NotTo(HaveOccurred())
	m.run("cp", "-r", testenv.Path(".tools", "guest-kernel", "root"), root)
	m.run("tar", "-C", root, "-xf", testenv.Path(".tools", "debian-layer.tar"))
	m.run("cp", self, filepath.Join(root, "node.test"))
	m.Expect(os.WriteFile(filepath.Join(root, "init"), []byte(guestInit), 0o755)).To(Succeed())
	m.run("sh", "-ec", `cd "$0"; cp "$(command -v busybox)" .; find . | busybox cpio -o -H newc >../initramfs`, root)
	return m.path("initramfs")
}
