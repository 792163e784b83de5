package controlplane

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// PeakMemory returns the most bytes that the running process has had resident, its program's pages included.
func (p *Process) PeakMemory() (float64, error) { return p.memory("VmHWM:") }

// ProgramMemory returns the resident bytes that are the program's pages, which all its processes share.
func (p *Process) ProgramMemory() (float64, error) { return p.memory("RssFile:") }

func (p *Process) memory(field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.current().process.Pid))
	if err != nil {
		return 0, err
	}
	var kibibytes float64
	_, value, _ := strings.Cut(string(status), field)
	_, err = fmt.Sscan(value, &kibibytes)
	return kibibytes * 1024, err
}

// ProcessorTime returns how long the running process has kept a core busy.
func (p *Process) ProcessorTime() (time.Duration, error) {
	// Linux derives the clock of a process from its ID, as clock_getcpuclockid(3) does.
	const scheduled = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^p.current().process.Pid<<3|scheduled), &used)
	return time.Duration(used.Nano()), err
}
