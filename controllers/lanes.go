package controllers

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// workerPatience is the longest that a cluster which hangs can hold up the others.
const workerPatience = 500 * time.Millisecond

// LaneFunc names the objects that hang together, because they talk to the same clusters.
type LaneFunc func(context.Context, ctrl.Request) string

// lanes keeps a cluster that hangs from taking every worker. A worker leaves an overdue reconcile to finish by itself, and
// waits for no other of that lane meanwhile. Each lane runs at most width reconciles, and an object never has two.
type lanes struct {
	reconciler reconcile.Reconciler
	laneOf     LaneFunc
	width      int
	queue      workqueue.TypedRateLimitingInterface[ctrl.Request]
	// backoff is for overdue reconciles, which the queue's own takes for successes.
	backoff workqueue.TypedRateLimiter[ctrl.Request]

	mu      sync.Mutex
	byName  map[string]*lane
	running map[ctrl.Request]*run
}

type lane struct {
	name             string
	running, overdue int
	// parked found the lane full.
	parked sets.Set[ctrl.Request]
}

type run struct {
	lane *lane
	// again says that the object was woken meanwhile.
	overdue, again, ended bool

	done   chan struct{}
	result ctrl.Result
	err    error
}

func newLanes(reconciler reconcile.Reconciler, laneOf LaneFunc, width int) *lanes {
	return &lanes{
		reconciler: reconciler, laneOf: laneOf, width: width, backoff: newBackoff(),
		byName: map[string]*lane{}, running: map[ctrl.Request]*run{},
	}
}

// Start implements controller-runtime's Source.
func (l *lanes) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	l.queue = queue
	return nil
}

func (l *lanes) String() string { return "overdue reconciles" }

func (l *lanes) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	r, patience := l.admit(req, l.laneOf(ctx, req))
	if r == nil {
		return ctrl.Result{}, nil
	}
	go l.execute(ctx, req, r)
	select {
	case <-r.done:
	case <-time.After(patience):
		if l.leave(r) {
			return ctrl.Result{}, nil
		}
	}
	return r.result, r.err
}

// admit returns nil if the request must wait. It is queued again when it need not.
func (l *lanes) admit(req ctrl.Request, name string) (*run, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r := l.running[req]; r != nil {
		r.again = true
		return nil, 0
	}
	if l.byName[name] == nil {
		l.byName[name] = &lane{name: name, parked: sets.New[ctrl.Request]()}
	}
	r := &run{lane: l.byName[name], done: make(chan struct{})}
	if r.lane.running >= l.width {
		r.lane.parked.Insert(req)
		return nil, 0
	}
	r.lane.running++
	l.running[req] = r
	if r.lane.overdue > 0 {
		return r, 0
	}
	return r, workerPatience
}

// leave is false if the run has ended after all.
func (l *lanes) leave(r *run) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if r.overdue = !r.ended; r.overdue {
		r.lane.overdue++
	}
	return r.overdue
}

func (l *lanes) execute(ctx context.Context, req ctrl.Request, r *run) {
	defer func() {
		// The controller's own recovery does not reach this goroutine.
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		l.end(ctx, req, r)
		close(r.done)
	}()
	r.result, r.err = l.reconciler.Reconcile(ctx, req)
}

func (l *lanes) end(ctx context.Context, req ctrl.Request, r *run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.ended = true
	delete(l.running, req)
	if r.err == nil {
		l.backoff.Forget(req)
	}
	if r.overdue {
		r.lane.overdue--
		l.requeue(ctx, req, r)
	}
	r.lane.running--
	for range min(l.width-r.lane.running, r.lane.parked.Len()) {
		next, _ := r.lane.parked.PopAny()
		l.queue.Add(next)
	}
	if r.lane.running == 0 {
		// Nothing is left to release them later.
		for next := range r.lane.parked {
			l.queue.Add(next)
		}
		delete(l.byName, r.lane.name)
	}
}

// requeue does with an overdue outcome what the controller would have done.
func (l *lanes) requeue(ctx context.Context, req ctrl.Request, r *run) {
	if r.err != nil {
		ctrl.LoggerFrom(ctx).Error(r.err, "Reconciler error")
		l.queue.AddAfter(req, l.backoff.When(req))
	} else if r.result.RequeueAfter > 0 {
		l.queue.AddAfter(req, r.result.RequeueAfter)
	}
	if r.again {
		l.queue.Add(req)
	}
}
