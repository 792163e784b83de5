package soak

import (
	"context"
	"fmt"
	"strings"

	"github.com/capi-berth/berth/test/lab"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// managers are two copies of Berth that share a lease. It is short, so that a leader's death costs seconds.
type managers []*controlplane.Manager

func startManagers(ctx context.Context, l *lab.Lab, through *proxy) (managers, error) {
	var both managers
	for _, name := range []string{"soak-berth-1", "soak-berth-2"} {
		manager, err := l.NewBerth(ctx, through.server, through.address, controlplane.Command{Name: name, MayEnd: true, Args: []string{
			"--leader-elect", "--leader-elect-namespace=berth-system",
			"--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=5s", "--leader-elect-retry-period=500ms",
		}})
		if err == nil {
			err = manager.Start(ctx)
		}
		if err != nil {
			return both, err
		}
		both = append(both, manager)
	}
	return both, nil
}

// revive starts a copy that has lost its lease and ended, as a kubelet would.
func (m managers) revive() error {
	for _, manager := range m {
		if err := manager.Process.Start(); err != nil {
			return err
		}
	}
	return nil
}

func (m managers) endLeader(_ context.Context, end func(*controlplane.Process)) (string, error) {
	for i, manager := range m {
		// The lease names no process, but each run's log says when it has become the leader.
		log := strings.ToLower(manager.Tail(1 << 30))
		if !manager.Ended() && strings.LastIndex(log, "successfully acquired lease") > strings.LastIndex(log, `"starting" version=`) {
			end(manager.Process)
			return fmt.Sprint("copy ", i+1), m.revive()
		}
	}
	return "", nil
}

func (m managers) stop() {
	for _, manager := range m {
		manager.Kill()
	}
}
