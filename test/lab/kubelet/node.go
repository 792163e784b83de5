// Package kubelet runs nodes with a real kubelet and containerd, each in namespaces of its own, and gives them loop
// devices for disks. It needs root. No node has a route out of the lab, so none can pull an image.
package kubelet

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

//go:embed node.sh
var initScript string

// enterScript joins the cgroups that come before "--" in its arguments, and then runs the rest.
const enterScript = `while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"`

// Options describe a node.
type Options struct {
	// Name is the Node's name, and must be unique in the supervisor.
	Name string
	// Server is the node's API server. It needs a controller manager, which publishes the CA to pods.
	Server *controlplane.APIServer
	// Images are archives to load, beside BusyboxImage.
	Images []string
	// Uplink puts the node and its pods on a network. Without one it reaches only its API server, and its pods must use
	// the host's network.
	Uplink *Uplink
	// Devices are further devices of this machine that the node has, such as net/tun.
	Devices []string
}

// Node is a running node.
type Node struct {
	Name string
	// Disks are the node's hot-plugged disks.
	Disks *Disks
	// Process is the node's first process, whose log is that of containerd and kubelet.
	Process *controlplane.Process

	dir, pid string
	cgroups  []string
	gateway  net.Listener
}

// Start starts a node, and waits until it is Ready.
func Start(ctx context.Context, supervisor *controlplane.Supervisor, options Options) (*Node, error) {
	for _, program := range []string{"containerd", "ctr", "runc", "busybox", "ip", "unshare", "nsenter"} {
		if _, err := exec.LookPath(program); err != nil {
			return nil, fmt.Errorf("a node needs Debian's containerd, runc, busybox-static, iproute2 and util-linux: %w", err)
		}
	}
	n := &Node{Name: options.Name, dir: supervisor.Path("nodes", options.Name)}
	if err := n.start(ctx, supervisor, options); err != nil {
		return nil, errors.Join(fmt.Errorf("starting node %s: %w", n.Name, err), n.Stop())
	}
	return n, nil
}

func (o Options) address() netip.Addr {
	if o.Uplink != nil {
		return o.Uplink.Address.Addr()
	}
	return unreachable
}

func (n *Node) start(ctx context.Context, supervisor *controlplane.Supervisor, options Options) (err error) {
	if err := n.configure(options); err != nil {
		return err
	}
	busybox := filepath.Join(n.dir, "busybox.tar")
	if err := WriteBusybox(busybox); err != nil {
		return err
	}
	if n.cgroups, err = makeCgroups(); err != nil {
		return err
	}
	args := append([]string{"-c", enterScript, "enter"}, n.cgroups...)
	args = append(args, "--", "unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--kill-child",
		"bash", "-c", initScript, "node.sh", n.Name, options.address().String(), n.dir, controlplane.Tool("kubelet"), busybox)
	if n.Process, err = supervisor.Start(controlplane.Command{
		Name: "node-" + n.Name, Path: "sh", Args: append(args, options.Images...), Env: []string{"DEVICES=" + strings.Join(options.Devices, " ")},
	}); err != nil {
		return err
	}
	if err := n.Process.Await(ctx, n.readPID); err != nil {
		return err
	}
	n.Disks = NewDisks(n.Path("/sys"), n.Path("/dev"))
	if options.Uplink != nil {
		err = n.connect(ctx, *options.Uplink)
	} else {
		err = n.openGateway(ctx, options.Server.Address)
	}
	if err != nil {
		return err
	}
	return n.Process.Await(ctx, func(ctx context.Context) error { return n.ready(ctx, options.Server.Client) })
}

func (n *Node) readPID(context.Context) error {
	text, err := os.ReadFile(filepath.Join(n.dir, "pid"))
	pid, complete := strings.CutSuffix(string(text), "\n")
	if !complete {
		return errors.Join(errors.New("the node is still setting up its mounts"), err)
	}
	n.pid = pid
	return nil
}

func (n *Node) ready(ctx context.Context, c client.Reader) error {
	var node corev1.Node
	if err := c.Get(ctx, client.ObjectKey{Name: n.Name}, &node); err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the Node is not Ready: %v", node.Status.Conditions)
}

// Path returns the path by which this process reaches a file of the node.
func (n *Node) Path(path string) string { return filepath.Join("/proc", n.pid, "root", path) }

// Run runs a program on the node, and returns its output.
func (n *Node) Run(ctx context.Context, command ...string) (string, error) {
	output, err := controlplane.Output(exec.CommandContext(ctx, "nsenter", append([]string{"--all", "--target", n.pid, "--"}, command...)...))
	if err != nil {
		err = fmt.Errorf("%q on node %s: %w", command, n.Name, err)
	}
	return strings.TrimSpace(string(output)), err
}

// Exec runs a program in the first container of a running pod, as that container's user. It stands in for `kubectl
// exec`, as the API server cannot reach kubelet.
func (n *Node) Exec(ctx context.Context, pod *corev1.Pod, command ...string) (string, error) {
	return n.runc(ctx, "exec", pod, command...)
}

// Kill ends the first container of a running pod, as a crash would.
func (n *Node) Kill(ctx context.Context, pod *corev1.Pod) error {
	_, err := n.runc(ctx, "kill", pod, "KILL")
	return err
}

// KillContainers kills the node's containers of a name, also those whose Pods have gone.
func (n *Node) KillContainers(ctx context.Context, name string) error {
	ids, err := n.Run(ctx, "ctr", "--namespace=k8s.io", "containers", "list", "--quiet", `labels."io.kubernetes.container.name"==`+name)
	if err != nil {
		return err
	}
	running, err := n.Run(ctx, "ctr", "--namespace=k8s.io", "tasks", "list", "--quiet")
	for id := range strings.FieldsSeq(ids) {
		if strings.Contains(running, id) {
			_, killed := n.Run(ctx, "ctr", "--namespace=k8s.io", "tasks", "kill", "--all", "--signal=KILL", id)
			err = errors.Join(err, killed)
		}
	}
	return err
}

func (n *Node) runc(ctx context.Context, verb string, pod *corev1.Pod, args ...string) (string, error) {
	if len(pod.Status.ContainerStatuses) == 0 {
		return "", fmt.Errorf("pod %s has no container yet", pod.Name)
	}
	id := strings.TrimPrefix(pod.Status.ContainerStatuses[0].ContainerID, "containerd://")
	return n.Run(ctx, append([]string{"runc", "--root", "/run/containerd/runc/k8s.io", verb, id}, args...)...)
}

// Stop ends the node as a power cut would, and removes its cgroups and loop devices. The Node object stays.
func (n *Node) Stop() error {
	if n.gateway != nil {
		n.gateway.Close()
	}
	if n.Process != nil {
		n.Process.Kill()
	}
	err := removeCgroups(n.cgroups)
	if n.Disks != nil {
		err = errors.Join(err, n.Disks.Close())
	}
	return err
}
