package lab

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Manager is Berth's manager or one of Cluster API's. They take the same flags.
type Manager struct {
	*controlplane.Process

	lab     *Lab
	command controlplane.Command
	health  netip.AddrPort
	webhook netip.AddrPort
}

// newManager gives a command its ports and certificate, and does not start it.
func (l *Lab) newManager(command controlplane.Command) (m *Manager, err error) {
	m = &Manager{lab: l, command: command}
	if m.health, err = controlplane.FreeAddress(controlplane.Loopback); err != nil {
		return nil, err
	}
	if m.webhook, err = controlplane.FreeAddress(controlplane.Loopback); err != nil {
		return nil, err
	}
	pair, err := l.webhookCA.Serving()
	if err != nil {
		return nil, err
	}
	certificates, err := l.WriteKeyPair(command.Name, pair)
	if err != nil {
		return nil, err
	}
	m.command.Args = append(m.command.Args,
		"--health-addr="+m.health.String(),
		"--diagnostics-address=0",
		fmt.Sprint("--webhook-port=", m.webhook.Port()),
		"--webhook-cert-dir="+certificates,
	)
	return m, nil
}

// Start starts the manager, also after Stop or Kill, and waits until it is ready. The flags hold for this run only.
func (m *Manager) Start(ctx context.Context, flags ...string) error {
	command := m.command
	command.Args = slices.Concat(command.Args, flags)
	process, err := m.lab.Start(command)
	if err != nil {
		return err
	}
	m.Process = process
	if err := m.Await(ctx, controlplane.Answers(http.DefaultClient, "http://"+m.health.String()+"/readyz")); err != nil {
		return err
	}
	if err := m.ConfineToLoopback(); err != nil {
		m.lab.options.Warn(fmt.Errorf("other machines can reach the webhook port %d of %s: %w", m.webhook.Port(), command.Name, err))
	}
	return nil
}

// Restart kills the manager, as a crash would, and starts it again.
func (m *Manager) Restart(ctx context.Context, flags ...string) error {
	m.Kill()
	return m.Start(ctx, flags...)
}
