// Package controlplane runs real Kubernetes control planes as child processes, from the programs in .tools/bin.
// It needs Linux, where children can be tied to their parent's life and all of 127.0.0.0/8 is local.
package controlplane

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/capi-berth/berth/internal/testenv"
)

// KeepLogsVariable names an environment variable. If that names a folder, Close copies the logs there.
const KeepLogsVariable = "LAB_LOGS"

// Tool returns the path of a program that `make tools` provides.
func Tool(name string) string { return testenv.Path(".tools", "bin", name) }

// Warn tells of what does not stop the lab but should be known.
func Warn(err error) { fmt.Fprintln(os.Stderr, "warning:", err) }

// Supervisor owns a private folder and the processes that work in it.
type Supervisor struct {
	// ToolEnv is the environment of Kubernetes' and Cluster API's own programs. A lab runs short of cores long before it
	// does of memory, so by default no second thread spins in search of work, and garbage is collected less often.
	ToolEnv []string

	dir     string
	crashes chan error

	mu        sync.Mutex
	processes []*Process
	closed    bool
}

// NewSupervisor makes the folder. Close removes it.
func NewSupervisor() (*Supervisor, error) {
	dir, err := os.MkdirTemp("", "berth-lab-")
	if err != nil {
		return nil, err
	}
	s := &Supervisor{ToolEnv: []string{"GOMAXPROCS=1", "GOGC=300"}, dir: dir, crashes: make(chan error, 1)}
	return s, os.Mkdir(s.Path("logs"), 0o700)
}

// Path returns a path inside the folder. Each process logs to logs/NAME.log.
func (s *Supervisor) Path(elem ...string) string {
	return filepath.Join(append([]string{s.dir}, elem...)...)
}

// WriteFile writes a file inside the folder, making its parents, and returns its path.
func (s *Supervisor) WriteFile(name string, data []byte) (string, error) {
	path := s.Path(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, os.WriteFile(path, data, 0o600)
}

// Crashes reports processes that ended without being told to. It holds one report and drops those behind it.
func (s *Supervisor) Crashes() <-chan error { return s.crashes }

// Start starts a process.
func (s *Supervisor) Start(command Command) (*Process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, fmt.Errorf("starting %s: the lab has stopped", command.Name)
	}
	p := &Process{command: command, log: s.Path("logs", command.Name+".log"), crashes: s.crashes}
	if err := p.Start(); err != nil {
		return nil, err
	}
	s.processes = append(s.processes, p)
	return p, nil
}

// Close kills every process, newest first, and removes the folder.
func (s *Supervisor) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, p := range slices.Backward(s.processes) {
		p.Kill()
	}
	var kept error
	if folder := os.Getenv(KeepLogsVariable); folder != "" {
		kept = os.CopyFS(filepath.Join(folder, filepath.Base(s.dir)), os.DirFS(s.Path("logs")))
	}
	return errors.Join(kept, os.RemoveAll(s.dir))
}
