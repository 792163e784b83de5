// Package controllertest runs reconcilers against real API servers, with the test playing Cluster API and KubeVirt.
package controllertest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/testenv"
)

// Concurrency is the manager's --concurrency.
const Concurrency = 10

// Env is the clusters that a package's tests share. Each is an API server of its own, so that a request to the wrong one fails.
type Env struct {
	// Management is also the local infra cluster.
	Management *testenv.Server
	// Infra is an external infra cluster. Tenants have no KubeVirt.
	Infra, Tenant, SecondTenant *testenv.Server

	clock  aheadClock
	setups []controllers.Setup
	// stop ends the running manager.
	stop func() error
}

// Clusters says which a package needs besides the management cluster.
type Clusters struct{ Infra, Tenant, SecondTenant bool }

// Run is a package's TestMain. It runs the tests beside a manager that has the shipped RBAC and the given reconcilers.
func (e *Env) Run(m *testing.M, needs Clusters, setups ...controllers.Setup) {
	// Only a failure takes this long.
	gomega.SetDefaultEventuallyTimeout(time.Minute)
	// Each look is a request, and many tests look at once.
	gomega.SetDefaultEventuallyPollingInterval(75 * time.Millisecond)
	gomega.SetDefaultConsistentlyDuration(time.Second)
	gomega.SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	ctrl.SetLogger(klog.Background())
	if err := e.run(m, needs, setups); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (e *Env) run(m *testing.M, needs Clusters, setups []controllers.Setup) (err error) {
	var starts errgroup.Group
	start := func(needed bool, server **testenv.Server, crds ...testenv.CRDs) {
		if needed {
			starts.Go(func() (err error) {
				*server, err = testenv.Start(crds...)
				return err
			})
		}
	}
	start(true, &e.Management, testenv.Berth, testenv.ClusterAPI, testenv.KubeVirt)
	start(needs.Infra, &e.Infra, testenv.KubeVirt, testenv.Snapshots)
	start(needs.Tenant, &e.Tenant, testenv.Snapshots)
	start(needs.SecondTenant, &e.SecondTenant)
	defer func() {
		var stops errgroup.Group
		for _, server := range []*testenv.Server{e.Management, e.Infra, e.Tenant, e.SecondTenant} {
			if server != nil {
				stops.Go(server.Stop)
			}
		}
		err = errors.Join(err, stops.Wait())
	}()
	if err := starts.Wait(); err != nil {
		return err
	}

	if err := testenv.ApplyShippedRBAC(context.Background(), e.Management.Client); err != nil {
		return err
	}
	e.setups = setups
	if err := e.startManager(setups); err != nil {
		return err
	}
	m.Run()
	return e.stop()
}

// Restart replaces the manager by one with other reconcilers, until the test ends. It needs a SerialFixture.
func (f *Fixture) Restart(setups ...controllers.Setup) {
	f.T.Helper()
	f.Expect(f.parallel).To(gomega.BeFalse(), "Restart needs a SerialFixture")
	restart := func(setups []controllers.Setup) {
		f.Expect(f.stop()).To(gomega.Succeed())
		f.Expect(f.startManager(setups)).To(gomega.Succeed())
	}
	if !f.restarted {
		f.restarted = true
		f.T.Cleanup(func() { restart(f.setups) })
	}
	restart(setups)
}

func (e *Env) startManager(setups []controllers.Setup) error {
	ctx, cancel := context.WithCancel(context.Background())
	management := rest.CopyConfig(e.Management.Config)
	management.Impersonate.UserName = "system:serviceaccount:berth-system:berth-manager"
	config := controllers.Config{Concurrency: Concurrency, Clock: &e.clock}
	config.Manager.Metrics.BindAddress = "0"
	config.Manager.Controller.SkipNameValidation = new(e.stop != nil) // The manager before it has used the names.
	mgr, err := controllers.NewManager(ctx, management, config, setups...)
	if err != nil {
		cancel()
		return err
	}
	stopped := make(chan error)
	go func() { stopped <- mgr.Start(ctx) }()
	e.stop = sync.OnceValue(func() error {
		cancel()
		return <-stopped
	})
	return nil
}
