package lab

import (
	"context"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// ManagementCluster is a second management cluster, in which the user's own tools install Berth. It has no KubeVirt, CDI or Node.
type ManagementCluster struct {
	*controlplane.APIServer

	lab     *Lab
	release *Release
	stops   []func()
}

// StartManagementCluster starts a cluster, runs `clusterctl init` there for Cluster API's own providers, and starts their managers.
func (l *Lab) StartManagementCluster(ctx context.Context, name string, release *Release) (*ManagementCluster, error) {
	server, err := l.Etcd.StartAPIServer(ctx, controlplane.Options{Name: name})
	if err != nil {
		return nil, err
	}
	s := &ManagementCluster{APIServer: server, lab: l, release: release}
	if err := server.InstallCRDs(certManagerCRDs); err != nil {
		return nil, err
	}
	if _, err := release.Clusterctl(ctx, server, nil, "init"); err != nil {
		return nil, err
	}
	var group errgroup.Group
	s.stops = make([]func(), len(release.providers))
	for i, p := range release.providers {
		group.Go(func() error {
			manager, err := l.install(ctx, server, p)
			if err != nil {
				return err
			}
			s.stops[i] = func() { manager.Kill() }
			return manager.Start(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	controllers, err := server.StartControllerManager(ctx)
	if err != nil {
		return nil, err
	}
	s.stops = append(s.stops, controllers.Kill, server.Kill)
	return s, nil
}

// Stop ends the cluster and Cluster API's managers.
func (s *ManagementCluster) Stop() {
	for _, stop := range s.stops {
		stop()
	}
}

// RunDriver runs a StorageBridge's Deployment, and does not wait.
func (s *ManagementCluster) RunDriver(ctx context.Context, deployment appsv1.Deployment) (*podrunner.Pod, error) {
	return DriverRunner(s.lab.Supervisor, s.APIServer).Start(ctx, deployment.Namespace, deployment.Name, deployment.Spec.Template)
}
