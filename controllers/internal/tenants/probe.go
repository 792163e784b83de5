package tenants

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"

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
	nextProbe  time.Time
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
	return p, ctrl.NewControllerManagedBy(mgr).
		Named("tenants").
		For(&clusterv1.Cluster{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: probers}).
		Complete(prober{p, serves})
}

func (p prober) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: req.Namespace, Name: req.Name}}
	err := p.clusters.Get(ctx, req.NamespacedName, cluster, client.UnsafeDisableDeepCopy)
	last := p.healthOf(req.NamespacedName)
	switch {
	case client.IgnoreNotFound(err) != nil:
		return ctrl.Result{}, err
	case err != nil, !p.serves(cluster), !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false):
		p.store(cluster, last, health{})
		return ctrl.Result{}, nil
	case time.Now().Before(last.nextProbe):
		return ctrl.Result{RequeueAfter: max(time.Until(last.nextProbe), time.Millisecond)}, nil
	}
	next := p.probe(ctx, req.NamespacedName, last)
	p.store(cluster, last, next)
	return ctrl.Result{RequeueAfter: max(time.Until(next.nextProbe), time.Millisecond)}, nil
}

func (p prober) probe(ctx context.Context, cluster client.ObjectKey, last health) health {
	conn, err := last.connection, error(nil)
	if conn == nil {
		conn, err = p.dial(ctx, cluster)
	}
	if err == nil {
		_, err = conn.discovery.RESTClient().Get().AbsPath("/").Timeout(probeTimeout).DoRaw(ctx)
	}
	log, next := ctrl.LoggerFrom(ctx), health{failures: last.failures + 1, nextProbe: time.Now().Add(probeInterval)}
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
		next.nextProbe = time.Time{}
	case next.failures < maxFailures:
		next.connection = conn
	default:
		log.Info("Disconnected from the tenant", "cause", err)
	}
	return next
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
