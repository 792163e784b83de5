package controlplane

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Loopback is where everything listens unless it is told otherwise.
var Loopback = netip.MustParseAddr("127.0.0.1")

// reservations keeps its sockets from being collected.
var reservations sync.Map

// reserve claims a port for this process's life, against other labs too. It holds while the port's child is down.
func reserve(port uint16) error {
	claim, err := net.Listen("unix", fmt.Sprint("@berth-lab-port-", port))
	if err == nil {
		reservations.Store(port, claim)
	}
	return err
}

// FreeAddress returns an unused port on ip, for a child to listen on.
func FreeAddress(ip netip.Addr) (netip.AddrPort, error) {
	// Below the kernel's ephemeral range, where an outgoing connection could take the port before the child does.
	const first, count = 12000, 18000
	var err error
	for range 100 {
		address := netip.AddrPortFrom(ip, uint16(first+rand.N(count)))
		if err = reserve(address.Port()); err != nil {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", address.String()); err == nil {
			return address, listener.Close()
		}
	}
	return netip.AddrPort{}, fmt.Errorf("no free port on %s: %w", ip, err)
}

// Answers is a probe that passes when url answers 200.
func Answers(client *http.Client, url string) func(context.Context) error {
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s", url, response.Status)
		}
		return nil
	}
}
