package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/logged"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/scheme"
)

// Setup adds one reconciler to a manager.
type Setup func(context.Context, ctrl.Manager, Shared) error

// Together joins reconcilers that must not run apart.
func Together(setups ...Setup) Setup {
	return func(ctx context.Context, mgr ctrl.Manager, shared Shared) error {
		for _, setup := range setups {
			if err := setup(ctx, mgr, shared); err != nil {
				return err
			}
		}
		return nil
	}
}

// Config is how the operator wants the reconcilers run.
type Config struct {
	Manager     ctrl.Options
	Policy      infracluster.Policy
	Keys        topology.Keys
	Concurrency int
	WatchFilter string
	// InfraGracePeriod is how long an infra cluster may be out of reach before that is reported.
	InfraGracePeriod time.Duration
	// Clock is the real one if it is nil.
	Clock clock.PassiveClock
}

// NewManager returns a manager with the given reconcilers, ready to start.
func NewManager(ctx context.Context, management *rest.Config, config Config, setups ...Setup) (ctrl.Manager, error) {
	options := config.Manager
	options.Scheme = scheme.Scheme
	// Before controller-runtime v0.25, the priority queue can deadlock as it shuts down.
	options.Controller.UsePriorityQueue = new(false)
	options.Cache.DefaultTransform = cache.TransformStripManagedFields()
	caches := &informers{synced: map[string]toolscache.InformerSynced{}}
	options.Cache.NewInformer = caches.add
	// Secrets are read rarely, and most are not ours. Control planes are of kinds that only their providers know.
	options.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Secret{}}, Unstructured: true}
	options.NewClient = func(config *rest.Config, options client.Options) (client.Client, error) {
		c, err := client.New(config, options)
		return logged.Client{Client: c, In: "management"}, err
	}
	mgr, err := ctrl.NewManager(management, options)
	if err != nil {
		return nil, fmt.Errorf("creating the manager: %w", err)
	}

	if err := errors.Join(mgr.AddReadyzCheck("caches", caches.check), identity.Index(ctx, mgr.GetFieldIndexer()), indexBridges(ctx, mgr)); err != nil {
		return nil, err
	}
	shared := Shared{
		Infra:       infracluster.NewPool(ctx, management, config.Policy, config.InfraGracePeriod),
		Clock:       cmp.Or[clock.PassiveClock](config.Clock, clock.RealClock{}),
		Keys:        config.Keys,
		Concurrency: config.Concurrency,
		Namespaces:  config.Manager.Cache.DefaultNamespaces,
		watchFilter: config.WatchFilter,
		labelled:    map[string]cache.Cache{},
	}
	if shared.Tenants, err = tenants.NewPool(ctx, mgr, config.Policy, shared.passesFilter); err != nil {
		return nil, err
	}
	if err := Together(setups...)(ctx, mgr, shared); err != nil {
		return nil, err
	}
	return mgr, nil
}
