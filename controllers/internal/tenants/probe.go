package tenants

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-berth/berth/internal/infracluster"
)

// The timing is that of Cluster API's own probes, so that both lose a tenant at about the same time.
const (
	probeInterval = 10 * time.Second
	probeTimeout  = 5 * time.Second
	maxFailures   = 5
	// probers is high because each tenant that hangs holds one.
	probers = 100
)

// health is what the probes of one tenant have found.
type health struct {
	// connection is nil until the tenant answers, and after it has failed too often.
	connection *connection
	failures   int
}

// prober keeps a pool's connections.
type prober struct {
	*Pool
	serves func(metav1.Object) bool
}

// NewPool returns a pool that lasts until ctx ends, for the Clusters of which serves is true.
func NewPool(ctx context.Context, mgr ctrl.Manager, policy infracluster.Policy, serves func(metav1.Object) bool) (*Pool, error) {
	p := &Pool{
		lifetime: ctx, clusters: mgr.GetClient(), secrets: mgr.GetAPIReader(), management: mgr.GetConfig(), policy: policy,
		recorder: mgr.GetEventRecorder("berth"), health: map[client.ObjectKey]health{},
	}
	probes := prober{p, serves}
	// Each pass is a probe, so other changes must not bring one about.
	wantChanged := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return probes.wants(e.ObjectOld.(*clusterv1.Cluster)) != probes.wants(e.ObjectNew.(*clusterv1.Cluster))
	}}
	return p, ctrl.NewControllerManagedBy(mgr).
		Named("tenants").
		For(&clusterv1.Cluster{}, builder.WithPredicates(wantChanged)).
		WithOptions(controller.Options{MaxConcurrentReconciles: probers}).
		Complete(probes)
}

func (p prober) wants(cluster *clusterv1.Cluster) bool {
	return p.serves(cluster) && ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false)
}

func (p prober) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
	if err := p.clusters.Get(ctx, req.NamespacedName, cluster, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	var (
		last, next = p.healthOf(req.NamespacedName), health{}
		result     ctrl.Result
	)
	if p.wants(cluster) {
		next, result.RequeueAfter = p.probe(ctx, req.NamespacedName, last)
	}
	p.store(cluster, last, next)
	return result, nil
}

// probe also returns the pause before the next.
func (p prober) probe(ctx context.Context, cluster client.ObjectKey, last health) (health, time.Duration) {
	conn, err := last.connection, error(nil)
	if conn == nil {
		conn, err = p.dial(ctx, cluster)
	}
	if err == nil {
		_, err = conn.discovery.RESTClient().Get().AbsPath("/").Timeout(probeTimeout).DoRaw(ctx)
	}
	log, next := ctrl.LoggerFrom(ctx), health{failures: last.failures + 1}
	switch {
	case err == nil && last.connection == nil:
		log.Info("Connected to the tenant")
		conn.lifetime, conn.stop = context.WithCancel(p.lifetime)
		fallthrough
	case err == nil:
		next.connection, next.failures = conn, 0
	case last.connection == nil:
		if next.failures%maxFailures == 1 {
			log.Info("Cannot connect to the tenant", "cause", err)
		}
	case apierrors.IsUnauthorized(err):
		log.Info("Disconnected from the tenant, to read its kubeconfig again", "cause", err)
		return next, time.Millisecond
	case next.failures < maxFailures:
		next.connection = conn
	default:
		log.Info("Disconnected from the tenant", "cause", err)
	}
	return next, probeInterval
}

func (p *Pool) healthOf(cluster client.ObjectKey) health {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.health[cluster]
}

// store ends the watches of a connection that is over, and tells the listeners of any change of connection.
func (p *Pool) store(cluster *clusterv1.Cluster, last, next health) {
	p.mu.Lock()
	if p.health[client.ObjectKeyFromObject(cluster)] = next; next == (health{}) {
		delete(p.health, client.ObjectKeyFromObject(cluster))
	}
	listeners := p.listeners
	p.mu.Unlock()
	if next.connection == last.connection {
		return
	}
	if last.connection != nil {
		last.connection.stop()
	}
	for _, tell := range listeners {
		tell(cluster)
	}
}
