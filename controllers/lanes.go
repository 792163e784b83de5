package controllers

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// noLane lets a request pass at once.
const noLane = ""

// lanes keeps a cluster that hangs from taking every worker. The objects of a cluster share a lane, which takes at most
// width workers, and never more than it leaves idle.
type lanes struct {
	reconciler reconcile.Reconciler
	laneOf     func(context.Context, ctrl.Request) string
	width      int
	queue      workqueue.TypedRateLimitingInterface[ctrl.Request]

	mu     sync.Mutex
	idle   int
	byName map[string]*lane
}

type lane struct {
	running int
	// parked found the lane full, and are queued again as it empties.
	parked sets.Set[ctrl.Request]
}

func newLanes(reconciler reconcile.Reconciler, width, workers int, laneOf func(context.Context, ctrl.Request) string) *lanes {
	return &lanes{reconciler: reconciler, laneOf: laneOf, width: width, idle: workers, byName: map[string]*lane{}}
}

// Start implements controller-runtime's Source.
func (l *lanes) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	l.queue = queue
	return nil
}

func (l *lanes) String() string { return "parked requests" }

func (l *lanes) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	if name := l.laneOf(ctx, req); name != noLane {
		if !l.enter(name, req) {
			return ctrl.Result{}, nil
		}
		defer l.leave(name)
	}
	return l.reconciler.Reconcile(ctx, req)
}

func (l *lanes) enter(name string, req ctrl.Request) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName[name] == nil {
		l.byName[name] = &lane{parked: sets.New[ctrl.Request]()}
	}
	own := l.byName[name]
	if own.running >= min(l.width, l.idle) {
		own.parked.Insert(req)
		return false
	}
	own.running, l.idle = own.running+1, l.idle-1
	return true
}

func (l *lanes) leave(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.byName[name]
	own.running, l.idle = own.running-1, l.idle+1
	room := min(l.width, l.idle) - own.running
	if own.running == 0 {
		room = own.parked.Len() // Nothing is left to release them later.
		delete(l.byName, name)
	}
	for range min(room, own.parked.Len()) {
		next, _ := own.parked.PopAny()
		l.queue.Add(next)
	}
}
