package controlplane

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
)

// Manager is the manager of a Cluster API provider, or of Cluster API itself. They all take the same flags.
type Manager struct {
	*Process
	// Webhook is served with a certificate from Authority.
	Webhook   netip.AddrPort
	Authority Authority

	supervisor *Supervisor
	command    Command
	health     netip.AddrPort
}

// NewManager gives a command its ports and certificate, and does not start it.
func (s *Supervisor) NewManager(command Command) (m *Manager, err error) {
	m = &Manager{supervisor: s, command: command}
	if m.health, err = FreeAddress(Loopback); err != nil {
		return nil, err
	}
	if m.Webhook, err = FreeAddress(Loopback); err != nil {
		return nil, err
	}
	if m.Authority, err = NewAuthority(command.Name); err != nil {
		return nil, err
	}
	pair, err := m.Authority.Serving()
	if err != nil {
		return nil, err
	}
	certificates, err := s.writeKeyPair(command.Name, pair)
	if err != nil {
		return nil, err
	}
	m.command.Args = append(m.command.Args,
		"--health-addr="+m.health.String(),
		"--diagnostics-address=0",
		fmt.Sprint("--webhook-port=", m.Webhook.Port()),
		"--webhook-cert-dir="+certificates,
	)
	return m, nil
}

// Start starts the manager, also after Stop or Kill, and waits until it is ready. The flags hold for this run only.
func (m *Manager) Start(ctx context.Context, flags ...string) error {
	command := m.command
	command.Args = slices.Concat(command.Args, flags)
	process, err := m.supervisor.Start(command)
	if err != nil {
		return err
	}
	m.Process = process
	if err := m.Await(ctx, Answers(http.DefaultClient, "http://"+m.health.String()+"/readyz")); err != nil {
		return err
	}
	if err := m.ConfineToLoopback(); err != nil {
		Warn(fmt.Errorf("other machines can reach the webhook port %d of %s: %w", m.Webhook.Port(), command.Name, err))
	}
	return nil
}

// Restart kills the manager, as a crash would, and starts it again.
func (m *Manager) Restart(ctx context.Context, flags ...string) error {
	m.Kill()
	return m.Start(ctx, flags...)
}
