package gauges

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
)

var leader = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
	Name: "berth_manager_leader",
	Help: "1 on the manager that acts, which alone reports the clusters.",
})

// Options say which kinds this manager reconciles. It reports no others, whose conditions may be CAPK's.
type Options struct{ Machines, Bridges bool }

// Setup has a manager report the clusters while it leads.
func (o Options) Setup(_ context.Context, mgr ctrl.Manager, shared controllers.Shared) error {
	issued, issuedErr := shared.LabelledCache(mgr, infrav1.BridgeLabel)
	held, heldErr := shared.LabelledCache(mgr, infrav1.HeldLabel+"=true")
	if err := errors.Join(issuedErr, heldErr); err != nil {
		return err
	}
	c := &collector{Shared: shared, Options: o, objects: mgr.GetCache(), issued: issued, held: held}
	// The reconcilers watch all of these already.
	needs := map[client.Object]cache.Cache{&clusterv1.Cluster{}: mgr.GetCache(), &infrav1.KubevirtCluster{}: mgr.GetCache(), &corev1.Secret{}: held}
	if o.Machines {
		needs[&infrav1.KubevirtMachine{}] = mgr.GetCache()
	}
	if o.Bridges {
		needs[&infrav1.StorageBridge{}], needs[&corev1.Secret{}] = mgr.GetCache(), issued
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for kind, from := range needs {
			// This waits until the cache is full.
			if _, err := from.GetInformer(ctx, kind); err != nil && ctx.Err() == nil {
				return err
			}
		}
		if err := metrics.Registry.Register(c); err != nil {
			return err
		}
		leader.Set(1)
		<-ctx.Done()
		leader.Set(0)
		metrics.Registry.Unregister(c)
		return nil
	}))
}
