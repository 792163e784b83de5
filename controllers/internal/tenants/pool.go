package tenants

import (
	"context"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/capi-berth/berth/internal/logged"
	"github.com/capi-berth/berth/internal/scheme"
)

// maxAnswer bounds an answer that is not a stream. It is held whole before any of it can be trimmed.
const maxAnswer = 64 << 20

// Pool holds a connection to each tenant for as long as Cluster API's cache has one. That probes the tenants, and caches
// nothing: it could not tell whose memory an object takes.
type Pool struct {
	clustercache.ClusterCache
	lifetime context.Context
	clusters client.Reader

	mu          sync.Mutex
	connections map[client.ObjectKey]*connection
}

// connection is the access to one tenant.
type connection struct {
	cluster client.ObjectKey
	// config is Cluster API's, which makes another each time that it connects.
	config   *rest.Config
	live     client.Client
	streams  *http.Client
	lifetime context.Context
	stop     context.CancelFunc
	budget   budget

	mu      sync.Mutex
	watches map[scope]*watch
}

// NewPool returns a pool that lasts until ctx ends.
func NewPool(ctx context.Context, mgr ctrl.Manager, probes clustercache.ClusterCache) (*Pool, error) {
	p := &Pool{ClusterCache: probes, lifetime: ctx, clusters: mgr.GetClient(), connections: map[client.ObjectKey]*connection{}}
	itself := func(_ context.Context, cluster client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKeyFromObject(cluster)}}
	}
	return p, ctrl.NewControllerManagedBy(mgr).
		Named("tenants").
		For(&clusterv1.Cluster{}).
		WatchesRawSource(probes.GetClusterSource("tenants", itself)).
		Complete(reconcile.Func(p.closeIfOver))
}

// closeIfOver ends the watches of a tenant that is gone or has been disconnected.
func (p *Pool) closeIfOver(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	conn := p.connections[req.NamespacedName]
	if conn == nil {
		return ctrl.Result{}, nil
	}
	config, _ := p.GetRESTConfig(ctx, req.NamespacedName)
	if config != conn.config || p.isGone(ctx, req.NamespacedName) {
		conn.stop()
		delete(p.connections, req.NamespacedName)
	}
	return ctrl.Result{}, nil
}

func (p *Pool) isGone(ctx context.Context, cluster client.ObjectKey) bool {
	return apierrors.IsNotFound(p.clusters.Get(ctx, cluster, &clusterv1.Cluster{}, client.UnsafeDisableDeepCopy))
}

// Live returns a client without a cache, or an error of which Away is true.
func (p *Pool) Live(ctx context.Context, cluster client.ObjectKey) (client.Client, error) {
	conn, err := p.connect(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return conn.live, nil
}

func (p *Pool) connect(ctx context.Context, cluster client.ObjectKey) (*connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	config, err := p.GetRESTConfig(ctx, cluster)
	last := p.connections[cluster]
	switch {
	case last != nil && last.config == config:
		return last, nil
	case Away(err), p.isGone(ctx, cluster):
		return nil, away(cluster)
	case err != nil:
		return nil, err
	case last != nil:
		last.stop()
	}
	conn := &connection{cluster: cluster, config: config, watches: map[scope]*watch{}}
	if conn.live, conn.streams, err = clientsFor(config); err != nil {
		return nil, err
	}
	conn.lifetime, conn.stop = context.WithCancel(p.lifetime)
	conn.live = newPaced(conn.live)
	p.connections[cluster] = conn
	return conn, nil
}

// NewClient returns a client without a cache, for a tenant that has no connection.
func NewClient(config *rest.Config) (client.Client, error) {
	live, _, err := clientsFor(config)
	return live, err
}

// clientsFor also returns an HTTP client without a timeout, for watches.
func clientsFor(config *rest.Config) (client.Client, *http.Client, error) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, nil, err
	}
	bounded := boundedAnswers{transport}
	requests := &http.Client{Transport: bounded, Timeout: requestTimeout}
	kinds, err := newMapper(config, requests)
	if err != nil {
		return nil, nil, err
	}
	live, err := client.New(config, client.Options{Scheme: scheme.Scheme, HTTPClient: requests, Mapper: kinds})
	return logged.Client{Client: live, In: "tenant"}, &http.Client{Transport: bounded}, err
}

type boundedAnswers struct{ next http.RoundTripper }

func (b boundedAnswers) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := b.next.RoundTrip(request)
	if err == nil && !request.URL.Query().Has("watch") {
		response.Body = http.MaxBytesReader(nil, response.Body, maxAnswer)
	}
	return response, err
}
