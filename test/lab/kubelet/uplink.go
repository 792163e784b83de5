package kubelet

import (
	"context"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Uplink is a node's place on a bridge in this process's network namespace, which must be one that Isolate made.
type Uplink struct {
	Bridge string
	// Gateway is the bridge's address. It is the node's router and its pods' name server.
	Gateway netip.Addr
	Address netip.Prefix
	// Pods is routed to the node.
	Pods netip.Prefix
}

func (u Uplink) podNetwork() string {
	return fmt.Sprintf(`{"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": %q}}`, u.Pods)
}

func (n *Node) connect(ctx context.Context, uplink Uplink) error {
	outside := n.link()
	if err := IP(ctx,
		fmt.Sprintf("link add %s type veth peer name eth0 netns %s", outside, n.pid),
		fmt.Sprintf("link set %s master %s up", outside, uplink.Bridge),
		fmt.Sprintf("route add %s via %s", uplink.Pods, uplink.Address.Addr()),
	); err != nil {
		return err
	}
	return batch(exec.CommandContext(ctx, "nsenter", "--net", "--target", n.pid, "ip", "-batch", "-"),
		fmt.Sprintf("address add %s dev eth0", uplink.Address),
		"link set eth0 up",
		fmt.Sprintf("route add default via %s", uplink.Gateway),
	)
}

func (n *Node) link() string { return "node" + n.pid }

// SetLink sets the node's link to the bridge up or down.
func (n *Node) SetLink(ctx context.Context, state string) error {
	return IP(ctx, fmt.Sprintf("link set %s %s", n.link(), state))
}

// IP runs commands of iproute2 in this process's network namespace, which must be one that Isolate made.
func IP(ctx context.Context, commands ...string) error {
	if !isolated() {
		return fmt.Errorf("refusing to change the machine's own network: %q", commands)
	}
	return batch(exec.CommandContext(ctx, "ip", "-batch", "-"), commands...)
}

func batch(ip *exec.Cmd, commands ...string) error {
	ip.Stdin = strings.NewReader(strings.Join(commands, "\n"))
	_, err := controlplane.Output(ip)
	return err
}
