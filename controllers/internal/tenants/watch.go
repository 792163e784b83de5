package tenants

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

const (
	// requestTimeout is what Cluster API's own clients allow a tenant.
	requestTimeout = 10 * time.Second
	// A kind that was too large is listed again after a pause that doubles between these.
	firstPause, longestPause = 5 * time.Second, 5 * time.Minute
)

// scope is a kind, or one object of it.
type scope struct {
	kind reflect.Type
	name client.ObjectKey
}

// watch keeps a cache of one scope, except while that is too large.
type watch struct {
	connection *connection
	kind       client.Object
	name       client.ObjectKey

	mu sync.Mutex
	// current is being filled, or is full. While tooLarge is set, it is not read.
	current  *listing
	tooLarge bool
	// subscribers are by controller.
	subscribers map[string]*subscriber
}

type subscriber struct {
	handler    handler.EventHandler
	predicates []predicate.Predicate
	// ctx and queue are the controller's.
	ctx   context.Context
	queue workqueue.TypedRateLimitingInterface[ctrl.Request]
}

func (c *connection) watch(kind client.Object, name client.ObjectKey) (*watch, error) {
	key := scope{reflect.TypeOf(kind).Elem(), name}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches[key] == nil {
		w := &watch{connection: c, kind: reflect.New(key.kind).Interface().(client.Object), name: name, subscribers: map[string]*subscriber{}}
		l, err := w.list()
		if err != nil {
			return nil, err
		}
		w.mu.Lock()
		w.current, c.watches[key] = l, w
		w.mu.Unlock()
		go w.keep(l)
	}
	return c.watches[key], nil
}

// keep replaces a listing that has outgrown the budget, until the connection ends.
func (w *watch) keep(l *listing) {
	lifetime := w.connection.lifetime
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if l != nil {
			if l.awaitFull(l.lifetime) && l.lifetime.Err() == nil {
				w.set(l, false)
			}
			<-l.lifetime.Done()
		}
		if lifetime.Err() != nil {
			return
		}
		w.set(nil, true)
		select {
		case <-lifetime.Done():
			return
		case <-time.After(pause):
		}
		l, _ = w.list() // It has worked before, and is tried again.
	}
}

// set wakes the subscribers if the watch has become too large, or is so no longer.
func (w *watch) set(l *listing, tooLarge bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.tooLarge == tooLarge {
		return
	}
	w.current, w.tooLarge = l, tooLarge
	for _, s := range w.subscribers {
		s.handler.Delete(s.ctx, event.DeleteEvent{Object: w.kind}, s.queue)
		s.catchUp(l)
	}
}

// tell passes on what has come, changed or gone, unless the listing is not the one that is read.
func (w *watch) tell(l *listing, before, after client.Object) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l != w.current {
		return
	}
	for _, s := range w.subscribers {
		s.tell(before, after)
	}
}

func (s *subscriber) tell(before, after client.Object) {
	wanted := predicate.And(s.predicates...)
	switch {
	case before == nil:
		if e := (event.CreateEvent{Object: after}); wanted.Create(e) {
			s.handler.Create(s.ctx, e, s.queue)
		}
	case after == nil:
		if e := (event.DeleteEvent{Object: before}); wanted.Delete(e) {
			s.handler.Delete(s.ctx, e, s.queue)
		}
	default:
		if e := (event.UpdateEvent{ObjectOld: before, ObjectNew: after}); wanted.Update(e) {
			s.handler.Update(s.ctx, e, s.queue)
		}
	}
}

// catchUp tells of what a listing, which may be nil, already holds.
func (s *subscriber) catchUp(l *listing) {
	if l == nil {
		return
	}
	for _, item := range l.store.List() {
		s.tell(nil, item.(client.Object))
	}
}

func (w *watch) subscribe(c *Connector, predicates []predicate.Predicate) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.subscribers[c.Name] != nil {
		return nil
	}
	// A controller that reconciles has started, and so starts a source at once.
	return c.Controller.Watch(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
		w.subscribers[c.Name] = &subscriber{c.OnChange(w.connection.cluster, w.kind), predicates, ctx, queue}
		w.subscribers[c.Name].catchUp(w.current)
		return nil
	}))
}

// read waits for the listing. What one that has ended says is never believed, as it has left objects out.
func (w *watch) read(ctx context.Context, read func(*listing) error) error {
	w.mu.Lock()
	l := w.current
	w.mu.Unlock()
	if l != nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		defer context.AfterFunc(l.lifetime, cancel)()
		err := fmt.Errorf("the tenant has not listed its %ss in %s", w.kindName(), requestTimeout)
		if l.awaitFull(ctx) {
			err = read(l)
		}
		if l.lifetime.Err() == nil {
			return err
		}
	}
	if w.connection.lifetime.Err() != nil {
		return away(w.connection.cluster)
	}
	return problem.Stalled(infrav1.ReasonTenantTooLarge,
		"the objects that Berth reads in Cluster %s take more than the %d MiB that a tenant gets, and its %ss the most; delete some, or shorten their labels and annotations",
		w.connection.cluster.Name, memoryLimit>>20, w.kindName())
}

func (w *watch) has(obj client.Object) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == nil {
		return false
	}
	_, found, _ := w.current.store.Get(obj)
	return found
}

func (w *watch) kindName() string { return reflect.TypeOf(w.kind).Elem().Name() }
