package sim

import (
	"context"
	"errors"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

// Cluster is a simulated infra cluster with a control plane of its own, for tests that need no Cluster API.
type Cluster struct {
	APIServer *controlplane.APIServer
	Simulator *Simulator

	supervisor *controlplane.Supervisor
}

// StartCluster starts the control plane and the simulator.
func StartCluster(ctx context.Context, options Options) (*Cluster, error) {
	supervisor, err := controlplane.NewSupervisor()
	if err != nil {
		return nil, err
	}
	c := &Cluster{supervisor: supervisor}
	if err := c.start(ctx, options); err != nil {
		return nil, errors.Join(err, supervisor.Close())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context, options Options) error {
	etcd, err := c.supervisor.StartEtcd(ctx)
	if err != nil {
		return err
	}
	if c.APIServer, err = etcd.StartAPIServer(ctx, controlplane.Options{Name: "infra"}); err != nil {
		return err
	}
	if err := c.APIServer.InstallCRDs(testenv.KubeVirt, testenv.Snapshots); err != nil {
		return err
	}
	if _, err := c.APIServer.StartScheduler(); err != nil {
		return err
	}
	if _, err := c.APIServer.StartControllerManager(ctx); err != nil {
		return err
	}
	options.Dir = c.supervisor.Path()
	c.Simulator, err = Start(ctx, c.APIServer.Config, options)
	return err
}

// Close stops everything and removes its files.
func (c *Cluster) Close() error { return errors.Join(c.Simulator.Stop(), c.supervisor.Close()) }
