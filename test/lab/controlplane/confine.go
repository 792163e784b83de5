package controlplane

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// ConfineToLoopback ties the sockets that the process listens on to the loopback interface. It is for programs that
// listen on every address and have no flag against it. It needs Linux 5.7, and a sandbox may forbid it.
func (p *Process) ConfineToLoopback() error {
	pid := p.current().process.Pid
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	if err != nil {
		return err
	}
	child, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(child)
	for _, entry := range descriptors {
		number, err := strconv.Atoi(entry.Name())
		if err != nil {
			return err
		}
		if err := confine(child, number); err != nil {
			return err
		}
	}
	return nil
}

func confine(child, number int) error {
	fd, err := unix.PidfdGetfd(child, number, 0)
	if errors.Is(err, unix.EBADF) {
		return nil // Closed since it was listed.
	}
	if err != nil {
		return os.NewSyscallError("pidfd_getfd", err)
	}
	defer unix.Close(fd)
	if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens != 1 {
		return nil
	}
	return os.NewSyscallError("binding to lo", unix.BindToDevice(fd, "lo"))
}
