package lab

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	storagev1 "k8s.io/api/storage/v1"
	kubevirtclient "kubevirt.io/client-go/kubevirt"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/guest"
	"github.com/capi-berth/berth/test/lab/kubevirt"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/podrunner"
)

// AllZones is a StorageClass, beside the simulator's own, that binds late in any of the three zones.
const AllZones = "ceph-all-zones"

// Infra is an infra cluster: a real control plane with KubeVirt, whose VMs have guests.
type Infra struct {
	*controlplane.APIServer
	// KubeVirt is the official client, with every permission.
	KubeVirt kubevirtclient.Interface
	Platform kubevirt.Platform

	drivers *podrunner.Kubelet
}

// Simulator gives the controls that only the simulator has. It panics on the real KubeVirt.
func (i *Infra) Simulator() *sim.Simulator { return i.Platform.(*sim.Simulator) }

// StartInfra starts an external infra cluster beside a simulated one. AddCredential lets Berth use it.
func (l *Lab) StartInfra(ctx context.Context, name string) (*Infra, error) {
	server, err := l.startInfraServer(ctx, name)
	if err != nil {
		return nil, err
	}
	return l.runInfra(ctx, server)
}

func (l *Lab) startInfraServer(ctx context.Context, name string, crds ...testenv.CRDs) (*controlplane.APIServer, error) {
	options := controlplane.Options{Name: name, Address: l.nextEndpoint()}
	if l.real != nil {
		// Without kube-proxy, KubeVirt's webhooks and API are reached at their Pods. Its operator brings its CRDs.
		options.Args = []string{"--enable-aggregator-routing"}
	} else {
		crds = append(crds, testenv.KubeVirt)
	}
	server, err := l.Etcd.StartAPIServer(ctx, options)
	if err != nil {
		return nil, err
	}
	return server, server.InstallCRDs(append(crds, testenv.Snapshots)...)
}

func (l *Lab) runInfra(ctx context.Context, server *controlplane.APIServer) (infra *Infra, err error) {
	infra = &Infra{APIServer: server}
	if infra.KubeVirt, err = kubevirtclient.NewForConfig(server.Config); err != nil {
		return nil, err
	}
	if _, err := server.StartScheduler(); err != nil {
		return nil, err
	}
	// No host ever fails by itself, so one that is silent on a busy machine must not lose its VMs.
	if _, err := server.StartControllerManager(ctx, "--node-monitor-grace-period=1h"); err != nil {
		return nil, err
	}
	if l.real != nil {
		infra.Platform, err = real.Start(logr.NewContext(ctx, ctrl.Log), l.Supervisor, server, *l.real, l.end)
	} else {
		err = l.simulate(ctx, infra)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", server.Name, err)
	}
	l.background.Go(func() {
		<-l.life.Done()
		if err := infra.Platform.Stop(); err != nil {
			controlplane.Warn(fmt.Errorf("KubeVirt in %s failed: %w", server.Name, err))
		}
	})
	return infra, Create(ctx, server.Client, storage.CephClass(AllZones, storagev1.VolumeBindingWaitForFirstConsumer, hosts.Zones()...))
}

// simulate starts the simulator, with guests for its VMs and processes for the CSI controllers' Pods.
func (l *Lab) simulate(ctx context.Context, infra *Infra) (err error) {
	options := sim.Options{Dir: l.Path(), Logger: ctrl.Log.WithName(infra.Name), RunsElsewhere: runsDriver}
	// The simulator has one context for its start and its life, and an interrupted start must not wait for it.
	abort := context.AfterFunc(ctx, func() { l.end(context.Cause(ctx)) })
	infra.Platform, err = sim.Start(l.life, infra.Config, options)
	abort()
	if err != nil {
		return err
	}
	l.background.Go(func() {
		if err := guest.Run(l.life, infra.Config, l.Tenants); err != nil {
			l.end(fmt.Errorf("the guests of %s failed: %w", infra.Name, err))
		}
	})
	infra.drivers = &podrunner.Kubelet{Runner: DriverRunner(l.Supervisor, infra.APIServer), Selects: runsDriver, IsDown: hosts.IsDown}
	l.background.Go(func() {
		if err := infra.drivers.Run(l.life); err != nil {
			l.end(fmt.Errorf("running the CSI controllers of %s failed: %w", infra.Name, err))
		}
	})
	return nil
}
