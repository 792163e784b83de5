package lab

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// ManagementCluster is a second management cluster, in which the user's own tools install Berth. It has no KubeVirt or CDI,
// and no Node until ServeClusters.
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
	// The Node that ServeClusters adds has no kubelet to renew its lease.
	controllers, err := server.StartControllerManager(ctx, "--node-monitor-grace-period=1h")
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
	s.stops = nil
}

// RunDriver runs a StorageBridge's Deployment, and does not wait.
func (s *ManagementCluster) RunDriver(ctx context.Context, deployment appsv1.Deployment) (*podrunner.Pod, error) {
	return s.runner().Start(ctx, deployment.Namespace, deployment.Name, deployment.Spec.Template)
}

// runner knows the images of every Berth that can be installed here.
func (s *ManagementCluster) runner() podrunner.Runner {
	runner := DriverRunner(s.lab.Supervisor, s.APIServer)
	runner.Programs[releaseRepository], runner.Programs[previousRepository] = s.release.Binary, PreviousBinary()
	return runner
}

// ServeClusters returns a view of the lab with this as its management cluster, for hosted clusters on external infra. It
// adds a Node on which the StorageBridges' Pods run.
func (s *ManagementCluster) ServeClusters(ctx context.Context) (*Lab, error) {
	kubeadm, err := kubeadmClient(s.Config)
	if err != nil {
		return nil, err
	}
	scheduler, err := s.StartScheduler()
	if err != nil {
		return nil, err
	}
	l, drivers := s.lab, &podrunner.Kubelet{Runner: s.runner(), Selects: func(pod *corev1.Pod) bool { return pod.Labels[infrav1.BridgeLabel] != "" }}
	life, cancel := context.WithCancel(l.life)
	var running sync.WaitGroup
	running.Go(func() {
		if err := drivers.Run(life); err != nil {
			l.end(fmt.Errorf("running the CSI controllers of %s failed: %w", s.Name, err))
		}
	})
	s.stops = append([]func(){cancel, running.Wait, drivers.StopPods, scheduler.Kill}, s.stops...)

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: map[string]string{corev1.LabelOSStable: "linux"}}}
	node.Status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("16Gi"), corev1.ResourcePods: resource.MustParse("110"),
	}
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	view := &Lab{
		Supervisor: l.Supervisor, Etcd: l.Etcd, Tenants: l.Tenants, Timeout: l.Timeout, life: l.life, end: l.end,
		Management: &Infra{APIServer: s.APIServer, drivers: drivers}, Kubeadm: kubeadm,
	}
	return view, errors.Join(s.InstallCRDs(hostedControlPlaneCRD), Create(ctx, s.Client, node))
}
