package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/scheme"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

const (
	// waitTimeout bounds one step, so that a provider that is stuck shows its log soon.
	waitTimeout = 2 * time.Minute
	// timeoutEach is added for each machine, and leaves room for a provider with one worker.
	timeoutEach = time.Second
)

// world is a management cluster that is also the infra cluster, and one API server for all tenants. No controller runs in
// either but the provider.
type world struct {
	*controlplane.Supervisor
	management, tenant *controlplane.APIServer
	provider           *provider

	// life ends with the first failure in the background.
	life context.Context
	end  context.CancelCauseFunc
	// When each machine reached a step, by name.
	booted, provisioned, joined stamps
}

// inWorld gives use a fresh world, in which the provider has started.
func inWorld(ctx context.Context, command []string, boot time.Duration, use func(context.Context, *world) error) (err error) {
	w := &world{}
	if w.Supervisor, err = controlplane.NewSupervisor(); err != nil {
		return err
	}
	w.ToolEnv = []string{"GOGC=180"} // With every core, so that the API servers limit no provider.
	w.life, w.end = context.WithCancelCause(ctx)
	defer func() {
		w.end(nil)
		err = errors.Join(err, w.Close())
	}()
	go func() {
		select {
		case crash := <-w.Crashes():
			w.end(crash)
		case <-w.life.Done():
		}
	}()
	if err := w.startServers(w.life); err != nil {
		return err
	}
	if err := errors.Join(w.playKubeVirt(boot), w.followMachines()); err != nil {
		return err
	}
	if w.provider, err = w.startProvider(w.life, command); err != nil {
		return err
	}
	return use(w.life, w)
}

func (w *world) startServers(ctx context.Context) error {
	etcd, err := w.StartEtcd(ctx)
	if err != nil {
		return err
	}
	policy, err := w.WriteFile("audit-policy.yaml", []byte(auditPolicy))
	if err != nil {
		return err
	}
	start := func(name string) (*controlplane.APIServer, error) {
		return etcd.StartAPIServer(ctx, controlplane.Options{Name: name, Args: []string{
			"--audit-policy-file=" + policy, "--audit-log-path=" + w.auditLog(name), "--audit-log-maxsize=0",
		}})
	}
	var group errgroup.Group
	group.Go(func() (err error) { w.tenant, err = start("tenant"); return err })
	group.Go(func() (err error) {
		if w.management, err = start("management"); err != nil {
			return err
		}
		if err := w.management.InstallCRDs(testenv.Berth, testenv.ClusterAPI, testenv.KubeVirt, testenv.Snapshots); err != nil {
			return err
		}
		return errors.Join(hosts.Install(ctx, w.management.Client, 2), storage.Install(ctx, w.management.Client))
	})
	return group.Wait()
}

// must ends the world on an error in the background.
func (w *world) must(err error) {
	if err != nil {
		w.end(err)
	}
}

// await waits until done, which must cost little.
func (w *world) await(what string, done func() bool) error {
	return w.awaitWithin(waitTimeout, what, done)
}

func (w *world) awaitWithin(limit time.Duration, what string, done func() bool) error {
	for deadline := time.Now().Add(limit); !done(); {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for %s; the provider's log ends:\n%s", what, w.provider.Tail(10))
		}
		if err := w.sleep(20 * time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) sleep(d time.Duration) error { return sleep(w.life, d) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

// follow calls seen with every version of every object of a kind, and gone, which may be nil, with each that is deleted.
func follow[T client.Object](ctx context.Context, config *rest.Config, kind T, seen, gone func(T)) error {
	objects, err := cache.New(config, cache.Options{Scheme: scheme.Scheme})
	if err != nil {
		return err
	}
	informer, err := objects.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { seen(obj.(T)) },
		UpdateFunc: func(_, obj any) { seen(obj.(T)) },
		DeleteFunc: func(obj any) {
			if obj, known := obj.(T); known && gone != nil {
				gone(obj)
			}
		},
	})
	if err != nil {
		return err
	}
	go func() {
		if err := objects.Start(ctx); err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
	}()
	if !objects.WaitForCacheSync(ctx) {
		return context.Cause(ctx)
	}
	return nil
}

// stamps holds the first time of each name.
type stamps struct{ times sync.Map }

// stamp is true the first time.
func (s *stamps) stamp(name string) bool {
	_, had := s.times.LoadOrStore(name, time.Now())
	return !had
}

func (s *stamps) of(name string) time.Time {
	at, _ := s.times.Load(name)
	when, _ := at.(time.Time)
	return when
}

// last returns the time of the last of the names, or false if one has none.
func (s *stamps) last(names []string) (last time.Time, all bool) {
	for _, name := range names {
		at := s.of(name)
		if at.IsZero() {
			return at, false
		}
		if at.After(last) {
			last = at
		}
	}
	return last, true
}

// awaitAll returns the time of the last of the names.
func (w *world) awaitAll(what string, s *stamps, names []string) (last time.Time, err error) {
	err = w.awaitWithin(waitTimeout+time.Duration(len(names))*timeoutEach, what, func() (all bool) { last, all = s.last(names); return all })
	return last, err
}

func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint(prefix, "-", i)
	}
	return names
}

// forEach works through the names at most width at a time.
func forEach(names []string, width int, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(width)
	for _, name := range names {
		group.Go(func() error { return do(name) })
	}
	return group.Wait()
}
