package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab"
)

// terminal runs bin/demo in a process group and a temporary folder of its own.
type terminal struct {
	*WithT
	session *gexec.Session
	temp    string
}

func startDemo(t *testing.T, args ...string) terminal {
	t.Helper()
	g := NewWithT(t)
	// Not t.TempDir, whose name is too long for the sockets in it.
	temp, err := os.MkdirTemp("", "demo-")
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(os.RemoveAll(temp)).To(Succeed()) })
	g.SetDefaultEventuallyTimeout(2 * lab.DefaultTimeout)
	g.SetDefaultEventuallyPollingInterval(lab.PollInterval)
	cmd := exec.CommandContext(t.Context(), testenv.Path("bin", "demo"), args...)
	cmd.Env = append(os.Environ(), "TMPDIR="+temp)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	session, err := gexec.Start(cmd, t.Output(), t.Output())
	g.Expect(err).NotTo(HaveOccurred(), "run `make test-demo`")
	t.Cleanup(func() { <-session.Exited })
	return terminal{WithT: g, session: session, temp: temp}
}

// processes returns the command lines that mention the temporary folder, as those of all the lab's processes do.
func (term terminal) processes() (found []string) {
	files, err := filepath.Glob("/proc/[0-9]*/cmdline")
	term.Expect(err).NotTo(HaveOccurred())
	for _, file := range files {
		if command, err := os.ReadFile(file); err == nil && bytes.Contains(command, []byte(term.temp)) {
			found = append(found, string(command))
		}
	}
	return found
}

func (term terminal) expectCtrlCToLeaveNothing(status int) {
	term.Expect(term.processes()).NotTo(BeEmpty())
	term.Expect(syscall.Kill(-term.session.Command.Process.Pid, syscall.SIGINT)).To(Succeed())
	term.Eventually(term.session).Should(gexec.Exit(status))
	term.Expect(term.processes()).To(BeEmpty())
	term.Expect(os.ReadDir(term.temp)).To(BeEmpty())
}

func TestTheDemoShowsTheMainJobAndStaysUntilCtrlC(t *testing.T) {
	term := startDemo(t, "-stay")
	term.Eventually(term.session).Should(gbytes.Say(`Logs +/`))

	output := string(term.session.Out.Contents())
	for _, row := range []string{
		`demo-control-plane-\S+ +ceph-all-zones +\S+ +zone-a +region-1 +zone-a\n`,
		`demo-control-plane-\S+ +ceph-all-zones +\S+ +zone-b +region-1 +zone-b\n`,
		`demo-control-plane-\S+ +ceph-all-zones +\S+ +zone-c +region-1 +zone-c\n`,
		`demo-md-0-\S+ +ceph-zone-c +\S+ +zone-c +region-1 +zone-c\n`,
		`demo-md-1-\S+ +ceph-multi-zone +\S+ +zone-[ab] +region-1 +-\n`,
		`replicated \(default\) +replicated +any `,
		`local +NodeLocal `,
		`data +replicated +Bound +demo-md-\S+ +pvc-\S+ +Ready\n`,
		`web +127\.\S+ +a[0-9a-f]{31} +198\.18\.\S+:3\d+ +demo-md-0-\S+\n`,
		`demo-vlan-\S+ +Migrated +(host-zone-c-1 +host-zone-c-2|host-zone-c-2 +host-zone-c-1) +zone-c +zone-c +pvc-\S+\n`,
		`demo-md-0-\S+ +Restarted +\S+ +\S+ +zone-c +zone-c `,
		`Tenant cluster +export KUBECONFIG=/`,
		`kubectl, clusterctl and berth +export PATH=/`,
	} {
		term.Expect(output).To(MatchRegexp(row))
	}
	term.expectCtrlCToLeaveNothing(0)
}

func TestCtrlCDuringTheStartLeavesNothing(t *testing.T) {
	term := startDemo(t)
	term.Eventually(term.processes).Should(ContainElement(ContainSubstring("kube-apiserver")))
	term.expectCtrlCToLeaveNothing(1)
}
