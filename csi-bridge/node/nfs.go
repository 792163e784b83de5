package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/capi-berth/berth/internal/rules/backend"
)

const (
	// reachTimeout bounds finding and dialling a server. The kernel alone would try for minutes, and then not say why it failed.
	reachTimeout = 5 * time.Second
	// answerTimeout bounds a request to a server that was reached. kubelet asks again, as it must during a server's grace period.
	answerTimeout = 20 * time.Second
)

func isNFS(fsType string) bool { return fsType == "nfs" || fsType == "nfs4" }

// reach returns the address at which a server takes connections, which the kernel has to be told.
func reach(ctx context.Context, export backend.Export) (netip.Addr, error) {
	connection, err := (&net.Dialer{Timeout: reachTimeout}).DialContext(ctx, "tcp", export.Address())
	if _, unresolved := errors.AsType[*net.DNSError](err); unresolved {
		return netip.Addr{}, status.Errorf(codes.Unavailable, "cannot resolve the server of %s: %v; the name of a Service needs the infra cluster's "+
			"DNS server and search domains in this machine's /etc/resolv.conf", export, err)
	}
	if errors.Is(err, unix.ECONNREFUSED) {
		return netip.Addr{}, status.Errorf(codes.Unavailable, "cannot reach %s: %v; the NFS server is probably down or moving", export, err)
	}
	if err != nil {
		return netip.Addr{}, status.Errorf(codes.Unavailable, "cannot reach %s: %v; a NetworkPolicy may be in the way, so add the server to the cluster's "+
			"isolation.peers, or the VM is on a secondary network, from which no cluster IP can be reached", export, err)
	}
	defer connection.Close()
	return connection.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(), nil
}

// mountExport does the part of mount.nfs that it needs, so the image has no NFS tools and a node runs no daemon for them.
func mountExport(ctx context.Context, export backend.Export, path string, options []string) error {
	address, err := reach(ctx, export)
	if err != nil {
		return err
	}
	versions := []string{"vers=4.2", "vers=4.1"}
	if slices.ContainsFunc(options, func(option string) bool { return strings.HasPrefix(strings.TrimPrefix(option, "nfs"), "vers=") }) {
		versions = []string{""}
	}
	// A mount that is cut short is killed, so none can arrive after kubelet was told that it had failed.
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var output []byte
	for _, version := range versions {
		all := append(slices.Clone(options), version, "addr="+address.String(), fmt.Sprint("port=", export.Port))
		mount := exec.CommandContext(ctx, "mount", "--internal-only", "--no-canonicalize", "-t", "nfs", "-o", strings.Join(all, ","), "--", source(export), path)
		if output, err = mount.CombinedOutput(); err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return silent(export.String())
		}
	}
	return status.Errorf(codes.Internal, "mounting %s with the options %q: %v: %s", export, options, err, strings.TrimSpace(string(output)))
}

// source is how mount and the mount table name an export.
func source(export backend.Export) string {
	return strings.TrimSuffix(net.JoinHostPort(export.Host, "0"), "0") + export.Path
}

func silent(what string) error {
	return status.Errorf(codes.DeadlineExceeded, "the NFS server of %s does not answer; it may be down, or in its grace period after a restart", what)
}

// detach takes a mount away without a word to its server. Only the last one then ends the session, which can hang, so the
// mount table tells the outcome.
func detach(path string) error {
	before, err := topMount(path)
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() {
		output, err := exec.Command("umount", "--internal-only", "--no-canonicalize", "--lazy", "--", path).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("unmounting %s: %w: %s", path, err, strings.TrimSpace(string(output)))
		}
		ended <- err
	}()
	for deadline := time.After(answerTimeout); ; {
		select {
		case err := <-ended:
			return err
		case <-deadline:
			return silent(path)
		case <-time.After(time.Second):
			if now, err := topMount(path); err != nil || now == nil || now.ID != before.ID {
				return err
			}
		}
	}
}

// ask waits a while for a call that may hang on a server, and leaves it behind if it does. Callers with one key share a call.
func ask[T any](ctx context.Context, s *Service, key, path string, call func() (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	select {
	case <-ctx.Done():
		return none, silent(path)
	case result := <-s.asking.DoChan(key+" "+path, func() (any, error) { return call() }):
		return result.Val.(T), result.Err
	}
}

func (s *Service) statfs(ctx context.Context, m *mounted, path string) (unix.Statfs_t, error) {
	call := func() (stat unix.Statfs_t, err error) {
		err = unix.Statfs(path, &stat)
		return stat, err
	}
	if !isNFS(m.fsType) {
		return call()
	}
	return ask(ctx, s, "usage", path, call)
}
