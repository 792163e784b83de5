package infracluster

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/capi-berth/berth/internal/logged"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/scheme"
)

const (
	// requestTimeout leaves room for KubeVirt's admission webhooks, which get 10 s each.
	requestTimeout = 30 * time.Second
	// firstListingTimeout is how long reads wait for a new cache before they report the wait instead.
	firstListingTimeout = 2 * time.Second
)

// Connection is the access to one namespace of one infra cluster.
type Connection struct {
	config    *rest.Config
	address   record.Infra
	namespace string
	transport http.RoundTripper
	requests  *http.Client
	client    client.Client
	// narrow limits which objects are cached, and slim how much of each.
	narrow func(*kind, *metav1.ListOptions)
	slim   func(client.Object)
	grace  time.Duration

	// clusterWide, if set, caches the kinds without a namespace for all namespaces of the credential.
	clusterWide *Connection

	// lifetime ends the caches, which start long after Open has returned.
	lifetime context.Context
	mu       sync.Mutex
	caches   map[*kind]*kindCache
}

// Open returns a connection that lasts until ctx ends. It makes no request until something is read.
func Open(ctx context.Context, config *rest.Config, namespace string) (*Connection, error) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	c := &Connection{
		config:    config,
		address:   addressOf(config),
		namespace: namespace,
		transport: transport,
		narrow:    func(*kind, *metav1.ListOptions) {},
		slim:      func(client.Object) {},
		lifetime:  ctx,
		caches:    map[*kind]*kindCache{},
	}
	c.requests = &http.Client{Transport: revocationNoticer{c}, Timeout: requestTimeout}
	direct, err := client.New(config, client.Options{HTTPClient: c.requests, Scheme: scheme.Scheme, Mapper: mapper})
	if err != nil {
		return nil, err
	}
	c.client = logged.Client{Client: direct, In: "infra"}
	return c, nil
}

// Namespace returns the namespace that the connection reads.
func (c *Connection) Namespace() string { return c.namespace }

// Client returns a client without a cache, for the kinds that Access reads. It is for package cloudprovider.
func (c *Connection) Client() client.Client { return c.client }

// Config returns the configuration and HTTP client for calls that Client cannot make.
func (c *Connection) Config() (*rest.Config, *http.Client) {
	return rest.CopyConfig(c.config), c.requests
}

// cacheOf starts a kind's cache on first use, so that a credential needs permissions only for what is read.
func (c *Connection) cacheOf(k *kind) *kindCache {
	if !k.namespaced && c.clusterWide != nil {
		return c.clusterWide.cacheOf(k)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached := c.caches[k]; cached != nil {
		return cached
	}
	where := "cluster " + c.config.Host
	if k.namespaced {
		where = fmt.Sprintf("namespace %s of %s", c.namespace, where)
	}
	cached := newKindCache(k, where, revocationNoticer{c}, c.grace)
	// A client of its own, because a watch outlasts the request timeout.
	rc, err := apiutil.RESTClientForGVK(k.gvk, false, false, c.config, serializer.NewCodecFactory(scheme.Scheme), &http.Client{Transport: cached})
	utilruntime.Must(err) // Open made a client from the same configuration.
	cached.start(c.lifetime, c.slim, cache.NewFilteredListWatchFromClient(rc, k.resource.Resource, c.namespaceOf(k),
		func(options *metav1.ListOptions) {
			options.FieldSelector, options.LabelSelector = k.fields, k.labels
			c.narrow(k, options)
		}))
	c.caches[k] = cached
	return cached
}

// revocationNoticer has all caches learn of a credential that any request finds no longer accepted. Their watches would outlive it.
type revocationNoticer struct{ *Connection }

func (n revocationNoticer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := n.transport.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		for c := n.Connection; c != nil; c = c.clusterWide {
			c.mu.Lock()
			for _, cached := range c.caches {
				cached.reconnect()
			}
			c.mu.Unlock()
		}
	}
	return response, err
}

func (c *Connection) namespaceOf(k *kind) string {
	if k.namespaced {
		return c.namespace
	}
	return ""
}

// onlyMachines keeps VMs that are nobody's Node out of memory.
func onlyMachines(k *kind, options *metav1.ListOptions) {
	if k.ofTenants {
		options.LabelSelector = clusterv1.ClusterNameLabel
	}
}

func onlyNamed(name string) func(*kind, *metav1.ListOptions) {
	return func(_ *kind, options *metav1.ListOptions) {
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
	}
}

// Save creates an object that has no resource version, and patches any other with what has changed since before. It fails
// with a conflict if the object was read stale, or was only thought absent.
func (c *Connection) Save(ctx context.Context, before, obj client.Object) (err error) {
	isStale := apierrors.IsNotFound
	if obj.GetResourceVersion() == "" {
		err, isStale = c.client.Create(ctx, obj), apierrors.IsAlreadyExists
	} else if !equality.Semantic.DeepEqual(before, obj) {
		err = c.client.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	}
	if isStale(err) {
		return apierrors.NewConflict(schema.GroupResource{}, obj.GetName(), err)
	}
	return err
}

// Delete deletes the very object that was read, and never a later one of its name. One that is gone, or on its way, is
// no error.
func (c *Connection) Delete(ctx context.Context, obj client.Object) error {
	if obj.GetDeletionTimestamp() != nil {
		return nil
	}
	return client.IgnoreNotFound(c.client.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID())}))
}
