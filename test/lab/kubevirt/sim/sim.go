// Package sim simulates KubeVirt, CDI, storage drivers and hosts against a real control plane. See docs/development/simulator.md.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/expansion"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/migration"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/vm"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/vmi"
)

const hostsPerZone = 2

// Options tune the simulator. The zero value is ready for use.
type Options struct {
	// BootDelay is how long a VMI stays Scheduled before it runs.
	BootDelay time.Duration
	// Migration defaults to no time for copying, and to KubeVirt's timeouts and back-off.
	Migration migration.Timing
	// RunsElsewhere says which Pods the hosts leave pending, for the caller to start and report on.
	RunsElsewhere func(*corev1.Pod) bool
	// Dir is where the simulator makes its folder for volumes' contents. It defaults to the temporary directory.
	Dir string
	// Logger hears of every step that fails and is retried.
	Logger logr.Logger
}

func (o Options) withDefaults() Options {
	o.Migration.UnschedulableTimeout = cmp.Or(o.Migration.UnschedulableTimeout, 5*time.Minute)
	o.Migration.TargetTimeout = cmp.Or(o.Migration.TargetTimeout, 320*time.Second)
	o.Migration.EvacuationBackoff = cmp.Or(o.Migration.EvacuationBackoff, 20*time.Second)
	if o.Logger.GetSink() == nil {
		o.Logger = logr.FromSlogHandler(slog.DiscardHandler)
	}
	return o
}

// Simulator is a running simulation.
type Simulator struct {
	client     client.Client
	driver     *storage.Driver
	migrations *migration.Controller
	stranded   stranded

	cancel  context.CancelFunc
	running sync.WaitGroup
	failure error
}

// Start installs the simulation in a cluster that has the KubeVirt, CDI and snapshot CRDs, and runs it until ctx ends
// or Stop is called. The config must be an administrator's. A cluster takes one simulator in its life.
func Start(ctx context.Context, config *rest.Config, options Options) (*Simulator, error) {
	options = options.withDefaults()
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, options.Logger))
	s := &Simulator{cancel: cancel}
	if err := s.start(ctx, config, options); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the simulator: %w", err), s.Stop())
	}
	return s, nil
}

// Stop ends the simulation and removes the volumes' contents. Its webhooks stay registered, and then refuse everything.
func (s *Simulator) Stop() error {
	s.cancel()
	s.running.Wait()
	return s.failure
}

func (s *Simulator) start(ctx context.Context, admin *rest.Config, options Options) (err error) {
	config := rest.CopyConfig(admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: virt.User, Groups: []string{"system:masters"}}
	if s.client, err = client.New(config, client.Options{Scheme: scheme.Scheme}); err != nil {
		return err
	}
	if err := errors.Join(
		virt.Install(ctx, s.client, virt.DefaultGates()),
		hosts.Install(ctx, s.client, hostsPerZone),
		storage.Install(ctx, s.client),
		cdi.Install(ctx, s.client),
	); err != nil {
		return err
	}
	if err := s.serve(ctx); err != nil {
		return err
	}
	mgr, err := s.newManager(ctx, config, options)
	if err != nil {
		return err
	}
	if s.driver.Dir, err = os.MkdirTemp(options.Dir, "berth-volumes-"); err != nil {
		return err
	}
	s.running.Go(func() { s.failure = errors.Join(mgr.Start(ctx), os.RemoveAll(s.driver.Dir)) })
	s.running.Go(func() { wait.UntilWithContext(ctx, s.stranded.write, writeInterval) })
	return awaitServing(ctx, admin)
}

func (s *Simulator) newManager(ctx context.Context, config *rest.Config, options Options) (manager.Manager, error) {
	mgr, recorder, err := NewManager(ctx, config)
	if err != nil {
		return nil, err
	}
	cached := mgr.GetClient()
	s.driver = &storage.Driver{Client: cached, Live: s.client, Events: recorder, BareImages: true}
	s.migrations = &migration.Controller{Client: cached, Live: s.client, Timing: options.Migration}
	return mgr, errors.Join(
		(&hosts.Kubelet{Client: cached, Lingers: virt.IsLauncher, Skips: options.RunsElsewhere}).Setup(mgr),
		s.driver.Setup(mgr),
		(&cdi.Controller{Client: cached, Events: recorder, Driver: s.driver}).Setup(mgr),
		(&expansion.Controller{Client: cached, Driver: s.driver}).Setup(mgr),
		(&vm.Controller{Client: cached, Live: s.client}).Setup(ctx, mgr),
		(&vmi.Controller{Client: cached, Live: s.client, BootDelay: options.BootDelay}).Setup(ctx, mgr),
		s.migrations.Setup(mgr),
	)
}
