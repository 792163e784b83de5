package infracluster

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	"k8s.io/client-go/rest"
)

// Pool shares one connection among all who use the same credential and namespace, and stops it with its last user.
type Pool struct {
	lifetime context.Context
	local    *rest.Config
	policy   Policy
	grace    time.Duration

	mu     sync.Mutex
	shared map[poolKey]*sharedConnection
}

type poolKey struct {
	// kubeconfig is a digest, so a changed Secret makes a new connection. It is zero for the management cluster.
	kubeconfig [sha256.Size]byte
	namespace  string
	// secret is set on a connection that only watches this credential.
	secret string
}

func (k poolKey) clusterWide() poolKey { return poolKey{kubeconfig: k.kubeconfig} }

type sharedConnection struct {
	*Connection
	users int
	stop  context.CancelFunc
}

// NewPool returns a pool that lasts until ctx ends. The management cluster's configuration serves to read credentials,
// and as the infra cluster of objects that name none. A cache that cannot renew its watch is believed for the grace period.
func NewPool(ctx context.Context, management *rest.Config, policy Policy, grace time.Duration) *Pool {
	return &Pool{lifetime: ctx, local: management, policy: policy, grace: grace, shared: map[poolKey]*sharedConnection{}}
}

// Policy returns the limits that the pool enforces.
func (p *Pool) Policy() Policy { return p.policy }

func (p *Pool) acquire(key poolKey, config *rest.Config) (*Connection, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.join(key, config)
}

func (p *Pool) join(key poolKey, config *rest.Config) (*Connection, error) {
	if p.shared[key] == nil {
		conn, err := p.open(key, config)
		if err != nil {
			return nil, err
		}
		p.shared[key] = conn
	}
	p.shared[key].users++
	return p.shared[key].Connection, nil
}

func (p *Pool) open(key poolKey, config *rest.Config) (*sharedConnection, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst, config.UserAgent = p.local.QPS, p.local.Burst, p.local.UserAgent
	ctx, stop := context.WithCancel(p.lifetime)
	conn, err := Open(ctx, config, key.namespace)
	if err != nil {
		stop()
		return nil, err
	}
	conn.narrow, conn.slim, conn.grace = onlyMachines, slim, p.grace
	switch {
	case key.secret != "":
		conn.narrow = onlyNamed(key.secret)
	case key.namespace != "":
		// Or each tenant would cost the infra cluster another watch of all its hosts and classes.
		if conn.clusterWide, err = p.join(key.clusterWide(), config); err != nil {
			stop()
			return nil, err
		}
	}
	return &sharedConnection{Connection: conn, stop: stop}, nil
}

func (p *Pool) release(keys []poolKey) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		p.leave(key)
	}
}

func (p *Pool) leave(key poolKey) {
	conn := p.shared[key]
	if conn.users--; conn.users > 0 {
		return
	}
	conn.stop()
	delete(p.shared, key)
	if conn.clusterWide != nil {
		p.leave(key.clusterWide())
	}
}
