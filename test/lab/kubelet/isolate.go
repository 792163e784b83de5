package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/rand"
)

// runVariable tells a process that it is the isolated copy, and gives it the prefix of its machine-wide names.
const runVariable = "BERTH_LAB_RUN"

// uniqueName names a cgroup or a loop device, so that Isolate finds those of its run and no others.
func uniqueName() string { return cmp.Or(os.Getenv(runVariable), "berth-lab-") + rand.String(8) }

// Isolate runs this program again, in network, mount and PID namespaces of its own, and there calls run. The network
// has only a loopback interface. However run ends, also by a panic or a signal, no process, mount, cgroup, loop device
// or temporary file is left. It is meant for TestMain, and returns the exit status.
func Isolate(run func() int) int {
	status, err := 1, errors.New("real nodes need root")
	if os.Getenv(runVariable) != "" {
		if err = furnish(); err == nil {
			return run()
		}
	} else if os.Geteuid() == 0 {
		status, err = runCopy()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

func isolated() bool { return os.Getenv(runVariable) != "" && os.Getpid() == 1 }

func furnish() error {
	if !isolated() {
		return fmt.Errorf("%s is set, but this process is not isolated", runVariable)
	}
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return os.NewSyscallError("mounting /proc", err)
	}
	return IP(context.Background(), "link set lo up")
}

func runCopy() (status int, err error) {
	self, err := os.Executable()
	if err != nil {
		return 1, err
	}
	prefix := uniqueName() + "-"
	scratch, err := os.MkdirTemp("", "berth-")
	if err != nil {
		return 1, err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP)
	defer stop()
	defer func() { err = errors.Join(err, sweep(prefix), os.RemoveAll(scratch)) }()

	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Env = append(os.Environ(), runVariable+"="+prefix, "TMPDIR="+scratch)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// Go makes the mounts private only in a namespace that it unshares.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		Unshareflags: syscall.CLONE_NEWNS,
		Pdeathsig:    syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the thread.
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 1, fmt.Errorf("entering new namespaces: %w", err)
	}
	return cmd.ProcessState.ExitCode(), nil
}

// sweep removes what outlives a run's namespaces.
func sweep(prefix string) error {
	parents, err := cgroupParents()
	for _, parent := range parents {
		cgroups, globErr := filepath.Glob(filepath.Join(parent, prefix+"*"))
		err = errors.Join(err, globErr, removeCgroups(cgroups))
	}
	return errors.Join(err, detachStackedLoops(prefix))
}
