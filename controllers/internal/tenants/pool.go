package tenants

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/cluster-api/util/secret"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// Pool holds a connection to each tenant that answers its probes. Cluster API's cache does the same, but keeps a map of each
// tenant's whole API, which the tenant can make as large as it likes.
type Pool struct {
	lifetime context.Context
	// clusters is the manager's cache, and secrets reads past it.
	clusters, secrets client.Reader
	management        *rest.Config
	policy            infracluster.Policy
	recorder          events.EventRecorder

	mu        sync.Mutex
	health    map[client.ObjectKey]health
	listeners []func(cluster client.Object)
}

// Changes is a source that tells of each tenant that is connected or disconnected.
func (p *Pool) Changes(wake handler.MapFunc) source.Source {
	return source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.listeners = append(p.listeners, func(cluster client.Object) {
			for _, req := range wake(ctx, cluster) {
				queue.Add(req)
			}
		})
		return nil
	})
}

// FailsProbes is true of a tenant that was tried, and did not answer the last time.
func (p *Pool) FailsProbes(cluster client.ObjectKey) bool { return p.healthOf(cluster).failures > 0 }

// Live returns a client without a cache. For a tenant that has no connection, it makes one that the pool does not keep.
func (p *Pool) Live(ctx context.Context, cluster client.ObjectKey) (client.Client, error) {
	conn, err := p.connection(cluster)
	if err != nil {
		conn, err = p.dial(ctx, cluster)
	}
	if err != nil {
		return nil, err
	}
	return conn.live, nil
}

func (p *Pool) connection(cluster client.ObjectKey) (*connection, error) {
	if conn := p.healthOf(cluster).connection; conn != nil {
		return conn, nil
	}
	return nil, away(cluster)
}

// dial reads the kubeconfig under the policy for infra credentials. A team can write its own, and one that names the manager's
// token file would send that token to a server of the team's choice.
func (p *Pool) dial(ctx context.Context, cluster client.ObjectKey) (*connection, error) {
	kubeconfig, err := secret.GetFromNamespacedName(ctx, p.secrets, cluster, secret.Kubeconfig)
	if err != nil {
		return nil, err
	}
	config, _, err := p.policy.ParseKey(kubeconfig, secret.KubeconfigDataName)
	if refusal := problem.As(err); refusal != nil {
		p.recorder.Eventf(kubeconfig, nil, corev1.EventTypeWarning, refusal.Reason, "Connect", "%s", refusal.Message)
	}
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst, config.UserAgent = p.management.QPS, p.management.Burst, p.management.UserAgent
	return newConnection(cluster, config)
}
