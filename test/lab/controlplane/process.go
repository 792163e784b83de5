package controlplane

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// These limits only bound a failure, on a machine that may be very busy.
	readyTimeout = 5 * time.Minute
	stopTimeout  = 30 * time.Second

	probeInterval = 100 * time.Millisecond
)

// Command describes a process.
type Command struct {
	// Name names the log file, and the process in errors.
	Name string
	Path string
	Args []string
	// Env is the whole environment but for PATH, so that the user's KUBECONFIG or proxy never reaches the lab.
	Env []string
	// MayEnd keeps its end from being reported as a crash, for a caller that starts it again.
	MayEnd bool
}

// Process is a child that dies with this process, however that ends.
type Process struct {
	command Command
	log     string
	crashes chan<- error

	mu  sync.Mutex
	run *run
}

// run is one life of a Process.
type run struct {
	process  *os.Process
	stopping atomic.Bool
	done     chan struct{}
	err      error // Set before done is closed.
}

func (r *run) ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Log returns the path of the file that holds the output of all its runs.
func (p *Process) Log() string { return p.log }

// Start starts the process again after Stop or Kill. It does nothing if the process is running.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run != nil && !p.run.ended() {
		return nil
	}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(p.command.Path, p.command.Args...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, p.command.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	// Its own process group keeps Ctrl-C from it, so that the lab stops in order.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go p.supervise(cmd, r, started)
	if err := <-started; err != nil {
		return fmt.Errorf("starting %s: %w", p.command.Name, err)
	}
	p.run = r
	return nil
}

func (p *Process) supervise(cmd *exec.Cmd, r *run, started chan<- error) {
	// Pdeathsig fires when the thread that forked ends, so that thread must outlive the child.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	err := cmd.Start()
	r.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	_ = cmd.Wait() // ProcessState has the outcome, and even a clean exit is news.
	r.err = fmt.Errorf("%s ended (%s); its log ends:\n%s", p.command.Name, cmd.ProcessState, p.Tail(15))
	if !r.stopping.Load() && !p.command.MayEnd {
		select {
		case p.crashes <- r.err:
		default:
		}
	}
	close(r.done)
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Ended reports whether the process is not running.
func (p *Process) Ended() bool { return p.current().ended() }

// Stop asks the process to end, and kills it if it does not.
func (p *Process) Stop() {
	select {
	case <-p.signal(syscall.SIGTERM):
	case <-time.After(stopTimeout):
		p.Kill()
	}
}

// Kill ends the process as a crash would.
func (p *Process) Kill() { <-p.signal(syscall.SIGKILL) }

func (p *Process) signal(sig syscall.Signal) <-chan struct{} {
	r := p.current()
	r.stopping.Store(true)
	_ = r.process.Signal(sig) // It fails only if the process has ended.
	return r.done
}

// Await waits until probe passes. It fails at once if the process ends.
func (p *Process) Await(ctx context.Context, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	r := p.current()
	for {
		err := probe(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-r.done:
			return r.err
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w; last probe: %w", p.command.Name, context.Cause(ctx), err)
		case <-time.After(probeInterval):
		}
	}
}

// Tail returns the last lines of the log.
func (p *Process) Tail(lines int) string {
	data, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
