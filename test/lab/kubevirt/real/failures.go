package real

import (
	"context"
	"errors"
)

// CutOffHost takes a host's link down. Its volumes are loop devices, so its guests go on writing.
func (p *Platform) CutOffHost(ctx context.Context, host string) error {
	return p.nodes[host].SetLink(ctx, "down")
}

// ReconnectHost undoes CutOffHost.
func (p *Platform) ReconnectHost(ctx context.Context, host string) error {
	return p.nodes[host].SetLink(ctx, "up")
}

// PowerOffHost cuts a host off and kills its launchers, of which nobody then hears. The rest of the host stays, for other specs.
func (p *Platform) PowerOffHost(ctx context.Context, host string) error {
	return errors.Join(p.CutOffHost(ctx, host), p.nodes[host].KillContainers(ctx, "compute"))
}
