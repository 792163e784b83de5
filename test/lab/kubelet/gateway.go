package kubelet

import (
	"context"
	"net"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// kubernetesService is where pods look for the API server. It is a loopback address, as all Services' are in the lab.
var kubernetesService = netip.AddrPortFrom(netip.MustParsePrefix(controlplane.ServiceRange).Addr().Next(), 443)

// unreachable is the address of a node without an uplink, as kubelet refuses a loopback address.
var unreachable = netip.MustParseAddr("192.0.2.1")

// openGateway listens inside the node at the kubernetes Service's address, and relays to the API server. It is the
// node's only way out, and does kube-proxy's job.
func (n *Node) openGateway(ctx context.Context, server netip.AddrPort) (err error) {
	if _, err := n.Run(ctx, "ip", "address", "add", unreachable.String(), "dev", "lo"); err != nil {
		return err
	}
	if n.gateway, err = listenIn("/proc/"+n.pid+"/ns/net", kubernetesService); err != nil {
		return err
	}
	go controlplane.Forward(n.gateway, server)
	return nil
}

// listenIn opens a socket in another network namespace, where it then stays.
func listenIn(namespace string, address netip.AddrPort) (net.Listener, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return nil, err
	}
	defer home.Close()
	away, err := os.Open(namespace)
	if err != nil {
		return nil, err
	}
	defer away.Close()

	if err := unix.Setns(int(away.Fd()), unix.CLONE_NEWNET); err != nil {
		return nil, os.NewSyscallError("setns", err)
	}
	listener, err := net.Listen("tcp", address.String())
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		panic(err) // No goroutine could use this thread again.
	}
	return listener, err
}
