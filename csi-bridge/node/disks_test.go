package node

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const uid = "6f1c2a9e-53b7-4d08-9c41-0e7a5b3d8f26"

// guest is a host whose sysfs and device nodes are plain files.
type guest struct {
	*WithT
	Host
}

func newGuest(t *testing.T) guest {
	g := guest{NewWithT(t), Host{Sys: t.TempDir(), Dev: t.TempDir()}}
	g.add("sda", nil) // A root disk with no serial, as KubeVirt makes them.
	g.add("vda", virtio(""))
	return g
}

func scsi(serial string) map[string]string {
	return map[string]string{"device/vpd_pg80": string([]byte{0, 0x80, 0, byte(len(serial))}) + serial}
}

func virtio(serial string) map[string]string { return map[string]string{"serial": serial} }

func (g guest) add(name string, files map[string]string) {
	write := func(path, text string) {
		g.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
		g.Expect(os.WriteFile(path, []byte(text), 0o644)).To(Succeed())
	}
	for file, text := range files {
		write(filepath.Join(g.Sys, "block", name, file), text)
	}
	write(filepath.Join(g.Sys, "block", name, "dev"), "8:16\n")
	write(filepath.Join(g.Sys, "block", name, "ro"), "0\n")
	write(filepath.Join(g.Dev, name), "contents")
}

func failWith(code codes.Code, text string) OmegaMatcher {
	return And(WithTransform(status.Code, Equal(code)), MatchError(ContainSubstring(text)))
}

func TestWhichDiskHasASerial(t *testing.T) {
	for name, tc := range map[string]struct {
		disk   map[string]string
		serial string
		found  bool
	}{
		"SCSI in full":                    {scsi(uid), uid, true},
		"SCSI with padding":               {scsi("  short \x00"), "short", true},
		"SCSI that only starts alike":     {scsi(uid[:20]), uid, false},
		"SCSI that goes on":               {scsi(uid), uid[:20], false},
		"virtio cut to 20":                {virtio(uid[:20]), uid, true},
		"virtio in full":                  {virtio("short"), "short", true},
		"virtio that is a shorter prefix": {virtio(uid[:19]), uid, false},
		"no serial":                       {virtio(""), "", false},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			g.add("disk", tc.disk)
			d, err := g.awaitDisk(t.Context(), tc.serial)
			if tc.found {
				g.Expect(d.path, err).To(Equal(filepath.Join(g.Dev, "disk")))
			} else {
				g.Expect(err).To(failWith(codes.NotFound, tc.serial))
			}
		})
	}
}

func TestASerialOnTwoDisksIsRefused(t *testing.T) {
	g := newGuest(t)
	g.add("sdb", scsi(uid))
	g.add("vdb", virtio(uid[:20]))
	g.Expect(g.awaitDisk(t.Context(), uid)).Error().To(And(failWith(codes.FailedPrecondition, "sdb"), MatchError(ContainSubstring("vdb"))))
}

func TestAnUnreadableDiskHidesNoOtherAndIsNotTakenForAbsent(t *testing.T) {
	for _, page := range []string{"", "\x00\x80", "\x00\x83\x00\x01x", "\x00\x80\x00\x09cut"} {
		g := newGuest(t)
		g.add("sdb", map[string]string{"device/vpd_pg80": page})
		g.add("sdc", scsi(uid))
		g.Expect(g.awaitDisk(t.Context(), uid)).Error().NotTo(HaveOccurred())
		g.Expect(g.awaitDisk(t.Context(), "other")).Error().To(failWith(codes.Unknown, "sdb/device/vpd_pg80"))
	}
}

func TestADiskIsAwaitedUntilItHasADeviceNode(t *testing.T) {
	g := newGuest(t)
	g.DiskWait = time.Hour
	g.add("sdb", scsi(uid))
	device, hidden := filepath.Join(g.Dev, "sdb"), filepath.Join(g.Dev, "hidden")
	g.Expect(os.Rename(device, hidden)).To(Succeed())
	result := make(chan error)
	go func() {
		_, err := g.awaitDisk(t.Context(), uid)
		result <- err
	}()
	g.Consistently(result, 3*sysfsInterval).ShouldNot(Receive())
	g.Expect(os.Rename(hidden, device)).To(Succeed())
	g.Eventually(result, waitTimeout).Should(Receive(Succeed()))
}

func TestTheWaitForADiskEndsWithItsContext(t *testing.T) {
	g := newGuest(t)
	g.DiskWait = time.Hour
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	g.Expect(g.awaitDisk(ended, uid)).Error().To(failWith(codes.NotFound, uid))
}
