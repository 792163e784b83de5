package infracluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// kindCache is the watched copy of one kind.
type kindCache struct {
	kind        *kind
	where       string
	transport   http.RoundTripper
	started     time.Time
	store       cache.Store
	subscribers subscribers
	sightings   *utilcache.Expiring
	labels      *hostLabels

	// settled is closed when the first listing has arrived or failed.
	settled chan struct{}
	settle  func()

	mu      sync.Mutex
	synced  bool
	failure *problem.Problem
	// graceEnds is pending while a failure to reach the cluster is not reported yet.
	graceEnds *time.Timer
	grace     time.Duration
	// stream is the open watch, if any.
	stream io.Closer
}

func newKindCache(k *kind, where string, transport http.RoundTripper, grace time.Duration) *kindCache {
	c := &kindCache{kind: k, where: where, transport: transport, grace: grace, started: time.Now(), settled: make(chan struct{})}
	c.sightings, c.labels = utilcache.NewExpiring(), newHostLabels()
	c.settle = sync.OnceFunc(func() { close(c.settled) })
	return c
}

// start fills the cache from a source whose requests go through RoundTrip.
func (c *kindCache) start(ctx context.Context, slim func(client.Object), source *cache.ListWatch) {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: c.observed(source),
		ObjectType:    c.kind.object,
		Transform: func(item any) (any, error) {
			slim(item.(client.Object))
			c.notice(item.(client.Object)) // Before the store has it, so that no reader finds a later state first.
			return c.kind.transform(item)
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { c.changed(obj) },
			UpdateFunc: c.updated,
			DeleteFunc: func(obj any) { c.changed(obj) },
		},
	})
	c.store = store
	go informer.RunWithContext(ctx)
	go func() {
		select {
		case <-informer.HasSyncedChecker().Done():
			c.mu.Lock()
			c.synced = true
			c.mu.Unlock()
			c.settle()
			c.subscribers.wakeAll()
		case <-ctx.Done():
		}
	}()
}

func (c *kindCache) updated(before, after any) {
	if host, isHost := before.(*corev1.Node); !isHost || !c.labels.sameHost(host, after.(*corev1.Node)) {
		c.subscribers.wakeFor(before.(client.Object), after.(client.Object))
	}
}

func (c *kindCache) changed(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	c.subscribers.wakeFor(nil, obj.(client.Object))
}

// RoundTrip notes whether the server answers. That shows only here: client-go turns a watch that times out into an
// empty one.
func (c *kindCache) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := c.transport.RoundTrip(req)
	if err != nil {
		c.setFailure(c.explain(err))
	} else if response.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
		c.mu.Lock()
		c.stream = response.Body
		c.mu.Unlock()
		c.setFailure(nil)
	}
	return response, err
}

// reconnect ends the open watch, so that the server judges the credential anew. It does so only when a request begins.
func (c *kindCache) reconnect() {
	c.mu.Lock()
	stream := c.stream
	c.stream = nil
	c.mu.Unlock()
	if stream != nil {
		_ = stream.Close() // It may have ended by itself.
	}
}

// observed notes the server's refusals, which the informer would only log.
func (c *kindCache) observed(source *cache.ListWatch) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			if err != nil && !routine(err) {
				c.setFailure(c.explain(err))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := source.WatchWithContext(ctx, options)
			// A server that refuses to stream the listing is asked for a plain one next.
			fallsBack := options.SendInitialEvents != nil && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
			if err != nil && !routine(err) && !fallsBack {
				c.setFailure(c.explain(err))
			}
			return w, err
		},
	}
}

// routine is true of the answers that a healthy server gives now and then.
func routine(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsTooManyRequests(err) ||
		apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge)
}

func (c *kindCache) explain(err error) *problem.Problem {
	resource := c.kind.resource.GroupResource()
	switch {
	case apierrors.IsForbidden(err):
		return &problem.Problem{Reason: infrav1.ReasonPermissionDenied, Stalled: true, Cause: err,
			Message: fmt.Sprintf("the credential for %s needs permission to list and watch %s", c.where, resource)}
	case apierrors.IsUnauthorized(err):
		return &problem.Problem{Reason: infrav1.ReasonCredentialInvalid, Stalled: true, Cause: err,
			Message: fmt.Sprintf("%s does not accept the credential; renew it", c.where)}
	case apierrors.IsNotFound(err):
		// Without the cause, or this would pass for an absent object.
		return &problem.Problem{Reason: infrav1.ReasonKindNotInstalled, Stalled: true, Cause: ErrKindNotInstalled,
			Message: fmt.Sprintf("%s does not serve %s; install what provides them", c.where, resource)}
	}
	// The URL carries a random timeout, which would rewrite the condition on every attempt.
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return &problem.Problem{Reason: infrav1.ReasonUnreachable, Cause: err,
		Message: fmt.Sprintf("cannot watch %s in %s: %v", resource, c.where, err)}
}

// setFailure holds back a failure to reach a cluster that has answered before, as one dropped connection would otherwise
// rewrite the status of every machine twice.
func (c *kindCache) setFailure(failure *problem.Problem) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if failure == nil || failure.Reason != infrav1.ReasonUnreachable || !c.synced || c.failure != nil || c.grace == 0 {
		c.report(failure)
		return
	}
	if c.graceEnds != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(c.grace, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.graceEnds == timer {
			c.report(failure)
		}
	})
	c.graceEnds = timer
}

// report needs the lock.
func (c *kindCache) report(failure *problem.Problem) {
	before := c.failure
	if c.graceEnds = nil; before == failure || before != nil && failure != nil && before.Reason == failure.Reason {
		return
	}
	if c.failure = failure; failure != nil {
		c.settle()
	}
	c.subscribers.wakeAll()
}

// usable returns nil if the store can be believed. It waits for the first listing until a deadline that all subscribers share,
// so that a cluster that hangs delays them once, not each in turn.
func (c *kindCache) usable(ctx context.Context) error {
	if left := time.Until(c.started.Add(firstListingTimeout)); left > 0 {
		select {
		case <-c.settled:
		case <-time.After(left):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.failure != nil:
		return c.failure
	case !c.synced:
		return problem.Waiting(infrav1.ReasonConnecting, "waiting for %s to list %s", c.where, c.kind.resource.GroupResource())
	}
	return nil
}
