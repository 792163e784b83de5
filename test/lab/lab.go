// Package lab runs a management cluster on this machine, with Cluster API, Berth and KubeVirt, and makes tenant
// clusters in it. docs/development/lab.md says what is real and what is simulated.
package lab

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/guest"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
)

// Lab is a running lab. A process can have only one, as it takes over the global loggers.
type Lab struct {
	*controlplane.Supervisor
	Etcd    *controlplane.Etcd
	Tenants *guest.Tenants

	// Management runs Cluster API and Berth, and is the local infra cluster.
	Management *Infra
	// Kubeadm is a client of the management cluster for the kubeadm providers' kinds, which Berth's scheme lacks.
	Kubeadm client.Client
	// Berth is `berth manager`. It is nil after StartWithoutBerth.
	Berth *controlplane.Manager
	// Timeout bounds a wait that fails.
	Timeout time.Duration

	// real is nil where KubeVirt is simulated.
	real       *real.Options
	noBerth    bool
	endpoints  atomic.Int32
	life       context.Context
	end        context.CancelCauseFunc
	background sync.WaitGroup
}

// Start starts a lab with a simulated KubeVirt, which runs until Stop. The context bounds only the start.
func Start(ctx context.Context) (*Lab, error) { return start(ctx, &Lab{Timeout: DefaultTimeout}) }

// StartWithoutBerth starts a lab that has nothing of Berth, not even its CRDs.
func StartWithoutBerth(ctx context.Context) (*Lab, error) {
	return start(ctx, &Lab{Timeout: DefaultTimeout, noBerth: true})
}

func start(ctx context.Context, l *Lab) (_ *Lab, err error) {
	if l.Supervisor, err = controlplane.NewSupervisor(); err != nil {
		return nil, err
	}
	if l.real != nil {
		l.ToolEnv = nil // It runs alone, and volumes are timed in it.
	}
	l.life, l.end = context.WithCancelCause(context.Background())
	l.background.Go(func() {
		select {
		case crash := <-l.Crashes():
			l.end(crash)
		case <-l.life.Done():
		}
	})
	if err := l.start(ctx); err != nil {
		return nil, errors.Join(err, l.Stop())
	}
	return l, nil
}

func (l *Lab) start(ctx context.Context) (err error) {
	if err := l.captureLogs(); err != nil {
		return err
	}
	if l.Etcd, err = l.StartEtcd(ctx); err != nil {
		return err
	}
	l.Tenants = guest.NewTenants(l.life, l.Etcd)
	if l.real != nil {
		l.Tenants.Pods = flavorPods
	}

	server, providers, err := l.startManagementServer(ctx)
	if err != nil {
		return err
	}
	if l.Kubeadm, err = kubeadmClient(server.Config); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) { l.Management, err = l.runInfra(ctx, server); return err })
	if !l.noBerth {
		group.Go(func() (err error) { l.Berth, err = l.startBerth(ctx, server); return err })
	}
	for _, provider := range providers {
		group.Go(func() error { return provider.Start(ctx) })
	}
	return group.Wait()
}

// startManagementServer returns a server that has every CRD, and the Cluster API managers to be started on it.
func (l *Lab) startManagementServer(ctx context.Context) (*controlplane.APIServer, []*controlplane.Manager, error) {
	var (
		server   *controlplane.APIServer
		rendered []provider
		group    errgroup.Group
	)
	group.Go(func() (err error) { rendered, err = renderProviders(ctx); return err })
	group.Go(func() (err error) {
		crds := []testenv.CRDs{hostedControlPlaneCRD}
		if !l.noBerth {
			crds = append(crds, testenv.Berth)
		}
		server, err = l.startInfraServer(ctx, "management", crds...)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	managers := make([]*controlplane.Manager, len(rendered))
	for i, p := range rendered {
		group.Go(func() (err error) { managers[i], err = l.install(ctx, server, p); return err })
	}
	return server, managers, group.Wait()
}

// captureLogs sends the output of the simulator and the guests, which run in this process, to logs/lab.log.
func (l *Lab) captureLogs() error {
	file, err := os.Create(l.Path("logs", "lab.log"))
	if err != nil {
		return err
	}
	log := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(file)))
	ctrl.SetLogger(log)
	klog.SetLogger(log)
	l.life = logr.NewContext(l.life, log)
	return nil
}

// Context ends when the lab stops or one of its parts fails, with that as its cause.
func (l *Lab) Context() context.Context { return l.life }

// Stop ends every process and removes every file.
func (l *Lab) Stop() error {
	l.end(nil)
	l.background.Wait()
	return l.Close()
}
