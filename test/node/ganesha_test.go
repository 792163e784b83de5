package node_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/testenv"
)

// ganeshaConfig lets a client reclaim its state after a restart, within a grace period far shorter than the usual 90 s.
const ganeshaConfig = `
NFS_CORE_PARAM { NFS_Port = %[1]d; Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; Plugins_Dir = "%[3]s"; }
NFSv4 { Grace_Period = 10; Lease_Lifetime = 10; RecoveryRoot = "%[2]s"; Server_Scope = "server-%[1]d"; Server_Owner = "server-%[1]d"; Only_Numeric_Owners = true; UseGetpwnam = true; Minor_Versions = %[4]s; }
NFS_KRB5 { Active_krb5 = false; }
EXPORT { Export_Id = 1; Path = "%[2]s/volumes"; Pseudo = /volumes; Access_Type = RW; Squash = No_Root_Squash; SecType = sys; FSAL { Name = VFS; } }
`

// nfsServer is NFS-Ganesha, in a network namespace that has only loopback. It exports one folder as /volumes.
type nfsServer struct {
	*machine
	port int
	home string
	cmd  *exec.Cmd
}

// serveNFS gives the export a filesystem of its own, as the server cannot export a tmpfs. Each file is made with its folders.
func (m *machine) serveNFS(port int, minorVersions string, files ...string) *nfsServer {
	s := &nfsServer{machine: m, port: port, home: m.path(fmt.Sprint("server-", port))}
	disk := m.blank("ext4").plug()
	m.Expect(os.Mkdir(s.home, 0o755)).To(Succeed())
	disk.staging = s.home
	m.Expect(disk.stage()).To(Succeed())
	for _, file := range files {
		path := s.file(file)
		m.Expect(os.MkdirAll(filepath.Dir(path), 0o755)).To(Succeed())
		m.Expect(os.WriteFile(path, []byte(file), 0o644)).To(Succeed())
	}
	config := fmt.Appendf(nil, ganeshaConfig, port, s.home, ganesha("usr/lib/x86_64-linux-gnu/ganesha"), minorVersions)
	m.Expect(os.WriteFile(s.home+"/config", config, 0o600)).To(Succeed())
	s.start()
	m.t.Cleanup(func() {
		s.kill()
		if log, _ := os.ReadFile(s.home + "/log"); m.t.Failed() {
			m.t.Logf("the log of the server on port %d:\n%s", port, log)
		}
	})
	return s
}

func ganesha(path string) string { return testenv.Path(".tools", "ganesha", path) }

func (s *nfsServer) file(name string) string { return filepath.Join(s.home, "volumes", name) }

func (s *nfsServer) start() {
	s.cmd = exec.Command(ganesha("usr/bin/ganesha.nfsd"), "-F", "-f", s.home+"/config", "-L", s.home+"/log", "-p", s.home+"/pid")
	libraries := []string{ganesha("usr/lib/ganesha"), ganesha("usr/lib/x86_64-linux-gnu"), ganesha("lib/x86_64-linux-gnu")}
	// It would otherwise offer its controls on this machine's message bus.
	s.cmd.Env = []string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":"), "DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + s.home + "/none"}
	s.Expect(s.cmd.Start()).To(Succeed())
	s.Eventually(func() error {
		connection, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.port))
		if err == nil {
			connection.Close()
		}
		log, _ := os.ReadFile(s.home + "/log")
		s.Expect(string(log)).NotTo(ContainSubstring(":FATAL"))
		return err
	}).Should(Succeed())
}

func (s *nfsServer) kill() {
	s.Expect(s.cmd.Process.Kill()).To(Succeed())
	_ = s.cmd.Wait() // It tells of the signal.
}
