package tenants

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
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

// listing is one attempt to hold a scope in memory. It never holds metadata alone, as controller-runtime passes such a
// watch through a goroutine that can block for good when the watch stops.
type listing struct {
	cache.Cache
	informer cache.Informer
	lifetime context.Context
}

type subscriber struct {
	handler    handler.EventHandler
	predicates []predicate.Predicate
	// ctx and queue are the controller's.
	ctx   context.Context
	queue workqueue.TypedRateLimitingInterface[ctrl.Request]
}

func (c *connection) watch(ctx context.Context, kind client.Object, name client.ObjectKey) (*watch, error) {
	key := scope{reflect.TypeOf(kind).Elem(), name}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watches[key] == nil {
		w := &watch{connection: c, kind: reflect.New(key.kind).Interface().(client.Object), name: name, subscribers: map[string]*subscriber{}}
		var err error
		if w.current, err = w.list(ctx); err != nil {
			return nil, err
		}
		c.watches[key] = w
		go w.keep(w.current)
	}
	return c.watches[key], nil
}

// list starts a listing, which the budget may end.
func (w *watch) list(ctx context.Context) (_ *listing, err error) {
	c, l := w.connection, &listing{}
	var end context.CancelFunc
	l.lifetime, end = context.WithCancel(c.lifetime)
	defer func() {
		if err != nil {
			end()
		}
	}()
	account := c.budget.open(l.lifetime, end)
	options := cache.Options{
		HTTPClient: c.streams, Scheme: c.live.Scheme(), Mapper: c.live.RESTMapper(),
		DefaultTransform: func(item any) (any, error) { return account.charge(trim(item.(client.Object))), nil },
		DefaultWatchErrorHandler: func(ctx context.Context, r *toolscache.Reflector, err error) {
			if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
				end()
			}
			toolscache.DefaultWatchErrorHandler(ctx, r, err)
		},
	}
	if w.name.Name != "" {
		options.DefaultFieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, w.name.Name)
		options.DefaultNamespaces = map[string]cache.Config{w.name.Namespace: {}}
	}
	// The configuration's timeout would be asked of the server for each watch.
	config := rest.CopyConfig(c.config)
	config.Timeout = 0
	if l.Cache, err = cache.New(config, options); err != nil {
		return nil, err
	}
	if l.informer, err = l.GetInformer(ctx, w.kind, cache.BlockUntilSynced(false)); err != nil {
		return nil, err
	}
	if _, err = l.informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{DeleteFunc: account.refund}); err != nil {
		return nil, err
	}
	go func() { _ = l.Start(l.lifetime) }() // It fails only if it is started twice.
	return l, nil
}

func (l *listing) awaitFull() bool {
	return toolscache.WaitFor(l.lifetime, "", l.informer.HasSyncedChecker()) && l.lifetime.Err() == nil
}

// keep replaces a listing that has outgrown the budget, until the connection ends.
func (w *watch) keep(l *listing) {
	lifetime := w.connection.lifetime
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if l != nil {
			if l.awaitFull() {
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
		l, _ = w.list(lifetime) // It has worked before, and is tried again.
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
		_ = s.follow(l) // It fails only for a listing that has ended, which keep replaces.
	}
}

func (s *subscriber) follow(l *listing) error {
	if l == nil {
		return nil
	}
	return (&source.Informer{Informer: l.informer, Handler: s.handler, Predicates: s.predicates}).Start(s.ctx, s.queue)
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
		return w.subscribers[c.Name].follow(w.current)
	}))
}

// read waits for the listing. What one that has ended says is never believed, as it has left objects out.
func (w *watch) read(ctx context.Context, read func(context.Context, client.Reader) error) error {
	w.mu.Lock()
	l := w.current
	w.mu.Unlock()
	if l != nil {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		defer context.AfterFunc(l.lifetime, cancel)()
		err := fmt.Errorf("the tenant has not listed its %ss in %s", w.kindName(), requestTimeout)
		if l.informer.HasSynced() || toolscache.WaitFor(ctx, "", l.informer.HasSyncedChecker()) {
			err = read(ctx, l)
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

func (w *watch) kindName() string { return reflect.TypeOf(w.kind).Elem().Name() }
