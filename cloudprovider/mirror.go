package cloudprovider

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// mirror is the watched copy of one kind.
type mirror struct {
	kind      *kind
	where     string
	transport http.RoundTripper
	started   time.Time
	store     cache.Store
	readers   readers

	// settled is closed when the first listing has arrived or failed.
	settled chan struct{}
	settle  func()

	mu      sync.Mutex
	synced  bool
	failure *problem.Problem
	// stream is the open watch, if any.
	stream io.Closer
}

func newMirror(k *kind, where string, transport http.RoundTripper) *mirror {
	m := &mirror{kind: k, where: where, transport: transport, started: time.Now(), settled: make(chan struct{})}
	m.settle = sync.OnceFunc(func() { close(m.settled) })
	return m
}

// start fills the mirror from a source whose requests go through RoundTrip.
func (m *mirror) start(ctx context.Context, slim func(client.Object), source *cache.ListWatch) {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: m.observed(source),
		ObjectType:    m.kind.object,
		Transform: func(item any) (any, error) {
			slim(item.(client.Object))
			return m.kind.transform(item)
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { m.changed(obj) },
			UpdateFunc: m.updated,
			DeleteFunc: func(obj any) { m.changed(obj) },
		},
	})
	m.store = store
	go informer.RunWithContext(ctx)
	go func() {
		select {
		case <-informer.HasSyncedChecker().Done():
			m.mu.Lock()
			m.synced = true
			m.mu.Unlock()
			m.settle()
			m.readers.wakeAll()
		case <-ctx.Done():
		}
	}()
}

func (m *mirror) updated(before, after any) {
	if m.kind.same == nil || !m.kind.same(before.(client.Object), after.(client.Object)) {
		m.changed(before)
		m.changed(after)
	}
}

func (m *mirror) changed(obj any) {
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		obj = tombstone.Obj
	}
	m.readers.wakeFor(obj.(client.Object))
}

// RoundTrip notes whether the server answers. That shows only here: client-go turns a watch that times out into an
// empty one.
func (m *mirror) RoundTrip(req *http.Request) (*http.Response, error) {
	response, err := m.transport.RoundTrip(req)
	if err != nil {
		m.setFailure(m.explain(err))
	} else if response.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
		m.mu.Lock()
		m.stream = response.Body
		m.mu.Unlock()
		m.setFailure(nil)
	}
	return response, err
}

// reconnect ends the open watch, so that the server judges the credential anew. It does so only when a request begins.
func (m *mirror) reconnect() {
	m.mu.Lock()
	stream := m.stream
	m.stream = nil
	m.mu.Unlock()
	if stream != nil {
		_ = stream.Close() // It may have ended by itself.
	}
}

// observed notes the server's refusals, which the informer would only log.
func (m *mirror) observed(source *cache.ListWatch) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			if err != nil && !routine(err) {
				m.setFailure(m.explain(err))
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			w, err := source.WatchWithContext(ctx, options)
			// A server that refuses to stream the listing is asked for a plain one next.
			fallsBack := options.SendInitialEvents != nil && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err))
			if err != nil && !routine(err) && !fallsBack {
				m.setFailure(m.explain(err))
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

func (m *mirror) explain(err error) *problem.Problem {
	resource := m.kind.resource.GroupResource()
	switch {
	case apierrors.IsForbidden(err):
		return &problem.Problem{Reason: infrav1.ReasonPermissionDenied, Stalled: true, Cause: err,
			Message: fmt.Sprintf("the credential for %s needs permission to list and watch %s", m.where, resource)}
	case apierrors.IsUnauthorized(err):
		return &problem.Problem{Reason: infrav1.ReasonCredentialInvalid, Stalled: true, Cause: err,
			Message: fmt.Sprintf("%s does not accept the credential; renew it", m.where)}
	case apierrors.IsNotFound(err):
		// Without the cause, or this would pass for an absent object.
		return &problem.Problem{Reason: infrav1.ReasonKindNotInstalled, Stalled: true, Cause: ErrKindNotInstalled,
			Message: fmt.Sprintf("%s does not serve %s; install what provides them", m.where, resource)}
	}
	// The URL carries a random timeout, which would rewrite the condition on every attempt.
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	return &problem.Problem{Reason: infrav1.ReasonUnreachable, Cause: err,
		Message: fmt.Sprintf("cannot watch %s in %s: %v", resource, m.where, err)}
}

func (m *mirror) setFailure(failure *problem.Problem) {
	m.mu.Lock()
	before := m.failure
	unchanged := before == failure || before != nil && failure != nil && before.Reason == failure.Reason
	if !unchanged {
		m.failure = failure
	}
	m.mu.Unlock()
	if unchanged {
		return
	}
	if failure != nil {
		m.settle()
	}
	m.readers.wakeAll()
}

// usable returns nil if the store can be believed. It waits for the first listing until a deadline that all readers share,
// so that a cluster that hangs delays them once, not each in turn.
func (m *mirror) usable(ctx context.Context) error {
	if patience := time.Until(m.started.Add(firstListingPatience)); patience > 0 {
		select {
		case <-m.settled:
		case <-time.After(patience):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.failure != nil:
		return m.failure
	case !m.synced:
		return problem.Waiting(infrav1.ReasonConnecting, "waiting for %s to list %s", m.where, m.kind.resource.GroupResource())
	}
	return nil
}
