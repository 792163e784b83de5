package infracluster

import (
	"cmp"
	"context"
	"crypto/sha256"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Target says which infra cluster and namespace an object uses.
type Target struct {
	// SecretRef is the object's infraClusterSecretRef. Nil means the management cluster.
	SecretRef *corev1.ObjectReference
	// Namespace overrides the credential's namespace, or the object's own on the management cluster.
	Namespace string
	// Leaving says that the object is being deleted, for which a grant that was withdrawn still serves.
	Leaving bool
}

// Connector connects the objects of one controller. Give it to the controller as a raw source, and it queues an object
// whenever its credential, or anything that it read in its last session, changes.
type Connector struct {
	// Absorbs, if set, is offered each update that would queue an object, and is true if it has dealt with it. It must not block.
	Absorbs func(object types.NamespacedName, before, after client.Object) bool

	pool  *Pool
	queue workqueue.TypedRateLimitingInterface[reconcile.Request]

	mu       sync.Mutex
	sessions map[types.NamespacedName]*Session
}

// Session is what one object holds from one reconcile to the next.
type Session struct {
	connector  *Connector
	object     types.NamespacedName
	subscriber *subscriber
	held       []poolKey
}

// Connector returns a connector for one controller.
func (p *Pool) Connector() *Connector {
	return &Connector{pool: p, sessions: map[types.NamespacedName]*Session{}}
}

// Start implements controller-runtime's Source.
func (c *Connector) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
	c.queue = queue
	return nil
}

func (c *Connector) String() string { return "infra clusters" }

// Begin starts one reconcile of an object. Call Release when the object is gone.
func (c *Connector) Begin(object types.NamespacedName) *Session {
	reader := &subscriber{wake: func() { c.queue.Add(reconcile.Request{NamespacedName: object}) }}
	if c.Absorbs != nil {
		reader.absorbs = func(before, after client.Object) bool { return c.Absorbs(object, before, after) }
	}
	return &Session{connector: c, object: object, subscriber: reader}
}

// End says that no more targets follow. Only now is the object's last session let go, so that a connection that both
// use stays up.
func (s *Session) End() { s.connector.replace(s.object, s) }

// Connect returns access to one target.
func (s *Session) Connect(ctx context.Context, target Target) (*Access, error) {
	config, key, err := s.resolve(ctx, target)
	if err != nil {
		return nil, err
	}
	home := key.namespace
	key.namespace = cmp.Or(target.Namespace, home)
	if causes := validation.IsDNS1123Label(key.namespace); len(causes) > 0 {
		return nil, problem.Stalled(infrav1.ReasonNamespaceRefused, "%q cannot be the infra namespace: %s", key.namespace, strings.Join(causes, "; "))
	}
	infra, err := s.open(key, config)
	if err != nil {
		return nil, problem.Stalled(infrav1.ReasonCredentialInvalid, "the infra credential cannot be used: %v", err)
	}
	infra.home = home
	infra.Borrowed = target.SecretRef != nil && SecretName(s.object.Namespace, target.SecretRef).Namespace != s.object.Namespace
	return infra, nil
}

// Release ends the object's subscriptions and its use of any connection.
func (c *Connector) Release(object types.NamespacedName) { c.replace(object, nil) }

func (c *Connector) replace(object types.NamespacedName, next *Session) {
	c.mu.Lock()
	last := c.sessions[object]
	if next == nil {
		delete(c.sessions, object)
	} else {
		c.sessions[object] = next
	}
	c.mu.Unlock()
	if last != nil {
		last.subscriber.forget()
		c.pool.release(last.held)
	}
}

// resolve returns the key of the credential's own namespace.
func (s *Session) resolve(ctx context.Context, target Target) (*rest.Config, poolKey, error) {
	policy, ownNamespace := s.connector.pool.policy, s.object.Namespace
	if target.SecretRef == nil {
		if policy.RemoteOnly {
			return nil, poolKey{}, problem.Stalled(infrav1.ReasonCredentialMissing,
				"the manager runs with --remote-only, so the management cluster is no infra cluster; set infraClusterSecretRef on the KubevirtCluster")
		}
		if target.Namespace != "" && target.Namespace != ownNamespace && !policy.AllowAnyLocalNamespace {
			return nil, poolKey{}, problem.Stalled(infrav1.ReasonNamespaceRefused,
				"infra objects of namespace %s cannot go in namespace %s; remove metadata.namespace from the template, "+
					"or start the manager with --allow-any-local-namespace", ownNamespace, target.Namespace)
		}
		return s.connector.pool.local, poolKey{namespace: ownNamespace}, nil
	}

	secret, err := s.credential(ctx, target)
	if err != nil {
		return nil, poolKey{}, err
	}
	config, namespace, err := policy.Parse(secret)
	return config, poolKey{kubeconfig: sha256.Sum256(secret.Data[KubeconfigKey]), namespace: namespace}, err
}

// credential returns the target's Secret, if the object may use it.
func (s *Session) credential(ctx context.Context, target Target) (*corev1.Secret, error) {
	user, name := s.object.Namespace, SecretName(s.object.Namespace, target.SecretRef)
	refusal := s.connector.pool.policy.Admits(user, name)
	if refusal != nil && !target.Leaving {
		return nil, refusal
	}
	secret, err := OrNil(s.Secret(ctx, name))
	switch {
	case err != nil:
		return nil, err
	case secret != nil && (refusal == nil && Grants(secret, user) || target.Leaving && UsedBy(secret, user)):
		return secret, nil
	case name.Namespace != user:
		return nil, cmp.Or(refusal, notGranted(name, user))
	}
	return nil, problem.Stalled(infrav1.ReasonCredentialMissing, "Secret %s does not exist; create it with the infra cluster's kubeconfig", name)
}

// Secret reads a Secret of the management cluster. It watches that one by name, so that no other costs memory.
func (s *Session) Secret(ctx context.Context, name types.NamespacedName) (*corev1.Secret, error) {
	management, err := s.open(poolKey{namespace: name.Namespace, secret: name.Name}, s.connector.pool.local)
	if err != nil {
		return nil, err
	}
	return Of[*corev1.Secret](management).Get(ctx, name.Name)
}

func (s *Session) open(key poolKey, config *rest.Config) (*Access, error) {
	conn, err := s.connector.pool.acquire(key, config)
	if err != nil {
		return nil, err
	}
	s.held = append(s.held, key)
	return &Access{Connection: conn, subscriber: s.subscriber}, nil
}
