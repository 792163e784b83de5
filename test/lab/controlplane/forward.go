package controlplane

import (
	"io"
	"net"
	"net/netip"
)

// Forward does kube-proxy's job for a listener, until that is closed.
func Forward(listener net.Listener, to netip.AddrPort) {
	for {
		caller, err := listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", to.String())
		if err != nil {
			caller.Close() // As with any server that is down.
			continue
		}
		go Splice(caller, server)
	}
}

// Splice copies in both directions. However one side ends, the other does too.
func Splice(a, b io.ReadWriteCloser) {
	go func() {
		_, _ = io.Copy(a, b)
		a.Close()
	}()
	_, _ = io.Copy(b, a)
	b.Close()
}
