package real

import (
	"context"
	"fmt"
	"net/netip"
	"os"

	"github.com/capi-berth/berth/test/lab/kubelet"
)

const bridge = "hosts"

// Gateway is this process's address, as hosts, Pods and guests see it. Nothing is routed beyond it.
var Gateway = netip.MustParseAddr("10.10.0.1")

// services is local to this process, which makes each cluster's first Service address a place to listen.
var services = netip.MustParsePrefix("10.96.0.0/12")

// OpenNetwork makes the network that hosts join.
func OpenNetwork(ctx context.Context) error {
	if err := kubelet.IP(ctx,
		// A bridge would otherwise take the lowest address of its ports, which changes as hosts join.
		fmt.Sprintf("link add %s address 02:00:0a:0a:00:01 up type bridge", bridge),
		fmt.Sprintf("address add %s/24 dev %s", Gateway, bridge),
		fmt.Sprintf("route add local %s dev lo", services),
	); err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)
}

// APIServerAddress returns where the lab's nth API server listens, counting from 0. There is room for sixteen.
func APIServerAddress(n int) netip.AddrPort {
	first := services.Addr().As4()
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{first[0], first[1] + byte(n), 0, 1}), 443)
}

// tunnelRules are the limits of an infra CNI with a tunnel of its own. Guests are told of neither.
const tunnelRules = `table ip tunnel {
	chain limits {
		type filter hook forward priority 0
		udp dport { 4789, 6081, 8472 } drop
		udp length > 1380 drop
	}
}`

// ImitateTunnel has every host drop the guests' UDP packets to the usual tunnel ports, and those of more than 1400 bytes.
func (p *Platform) ImitateTunnel(ctx context.Context) error {
	for _, node := range p.nodes {
		if _, err := node.Run(ctx, "nft", tunnelRules); err != nil {
			return err
		}
	}
	return nil
}

func uplink(n byte) *kubelet.Uplink {
	return &kubelet.Uplink{
		Bridge:  bridge,
		Gateway: Gateway,
		Address: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 10, 0, 10 + n}), 24),
		Pods:    netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 244, n, 0}), 24),
	}
}
