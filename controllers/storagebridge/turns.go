package storagebridge

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

const turnIndex = "status.driver.turn"

// turns lets only a few bridges take the manager's revision at a time, and none after one has failed. Who has a turn is
// in the bridges' status, which their teams cannot write. What is kept here comes back as each bridge asks again.
type turns struct {
	revision string
	limit    int
	cache    client.Reader
	// skips is true of another manager's bridge.
	skips func(metav1.Object) bool
	queue workqueue.TypedRateLimitingInterface[ctrl.Request]

	mu sync.Mutex
	// granted have been given a turn that the cache may not show yet.
	granted sets.Set[client.ObjectKey]
	// waiting holds the failed bridge that each was told of, which is empty if there was none.
	waiting map[client.ObjectKey]client.ObjectKey
}

// setup has the end or the failure of a turn wake only the bridges for which that changes something.
func (t *turns) setup(ctx context.Context, mgr ctrl.Manager, b *builder.Builder) error {
	t.cache, t.granted, t.waiting = mgr.GetClient(), sets.New[client.ObjectKey](), map[client.ObjectKey]client.ObjectKey{}
	changed := predicate.NewPredicateFuncs(func(obj client.Object) bool { return t.heldBy(obj) != nil })
	changed.UpdateFunc = func(e event.UpdateEvent) bool {
		return !equality.Semantic.DeepEqual(t.heldBy(e.ObjectOld), t.heldBy(e.ObjectNew))
	}
	wake := func(ctx context.Context, holder client.Object) []ctrl.Request {
		return append(t.next(ctx), ctrl.Request{NamespacedName: client.ObjectKeyFromObject(holder)})
	}
	b.WatchesRawSource(t).Watches(&infrav1.StorageBridge{}, handler.EnqueueRequestsFromMapFunc(wake), builder.WithPredicates(changed))
	return mgr.GetFieldIndexer().IndexField(ctx, &infrav1.StorageBridge{}, turnIndex, func(obj client.Object) []string {
		if t.heldBy(obj) == nil {
			return nil
		}
		return []string{t.revision}
	})
}

// Start implements controller-runtime's Source.
func (t *turns) Start(_ context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	t.queue = queue
	return nil
}

func (t *turns) String() string { return "bridges that wait for their turn" }

// heldBy returns a bridge's turn if that counts. One for another revision does not, so no failure blocks its own rollback.
func (t *turns) heldBy(obj client.Object) *infrav1.Turn {
	bridge := obj.(*infrav1.StorageBridge)
	if bridge.Status.Driver.Revision != t.revision || t.excuses(bridge) || bridge.DeletionTimestamp != nil || t.skips(bridge) {
		return nil
	}
	return bridge.Status.Driver.Turn
}

func (t *turns) excuses(bridge *infrav1.StorageBridge) bool {
	return bridge.Annotations[infrav1.OutOfTurnAnnotation] == t.revision
}

// survey returns how many turns are free, and the first bridge whose turn has failed, if any.
func (t *turns) survey(ctx context.Context) (free int, failed client.ObjectKey, _ error) {
	var holders infrav1.StorageBridgeList
	if err := t.cache.List(ctx, &holders, client.MatchingFields{turnIndex: t.revision}, client.UnsafeDisableDeepCopy); err != nil {
		return 0, failed, err
	}
	taken := t.granted.Clone()
	for i := range holders.Items {
		key := client.ObjectKeyFromObject(&holders.Items[i])
		taken.Insert(key)
		if holders.Items[i].Status.Driver.Turn.Failed && (failed.Name == "" || byName(key, failed) < 0) {
			failed = key
		}
	}
	return t.limit - taken.Len(), failed, nil
}

func byName(a, b client.ObjectKey) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}

// ask returns nil if a bridge may begin its turn. Otherwise it is woken when the answer would be another. The answer names
// no bridge that is merely rolling, or every turn would rewrite the status of all that wait.
func (t *turns) ask(ctx context.Context, key client.ObjectKey) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.granted.Delete(key) // Its status was not stored.
	free, failed, err := t.survey(ctx)
	if err != nil {
		return err
	}
	t.waiting[key] = failed
	switch {
	case failed.Name != "":
		return problem.Stalled(infrav1.ReasonRolloutStopped,
			"this bridge keeps its CSI driver, as the new one has failed on StorageBridge %s; mend that, roll Berth back, or go on in spite of it with: %s",
			failed, t.howToExcuse(failed))
	case free <= 0:
		return problem.Waiting(infrav1.ReasonWaitingForTurn,
			"waiting for its turn to get the new CSI driver, as the manager's --csi-rollout-concurrency is %d; raise that, or go ahead with: %s",
			t.limit, t.howToExcuse(key))
	}
	delete(t.waiting, key)
	t.granted.Insert(key)
	return nil
}

func (t *turns) howToExcuse(key client.ObjectKey) string {
	return "kubectl -n " + key.Namespace + " annotate --overwrite storagebridge " + key.Name + " " + infrav1.OutOfTurnAnnotation + "=" + t.revision
}

// leave is for a bridge whose pass did not ask: it has its turn stored, needs none, or could not use one now.
func (t *turns) leave(ctx context.Context, key client.ObjectKey) {
	t.mu.Lock()
	_, waited := t.waiting[key]
	known := waited || t.granted.Has(key)
	delete(t.waiting, key)
	t.granted.Delete(key)
	t.mu.Unlock()
	if known {
		for _, req := range t.next(ctx) {
			t.queue.Add(req)
		}
	}
}

// next returns as many waiting bridges as there are free turns, and those whose reason to wait has changed.
func (t *turns) next(ctx context.Context) (requests []ctrl.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	free, failed, err := t.survey(ctx)
	for i, key := range slices.SortedFunc(maps.Keys(t.waiting), byName) {
		// After an error each asks for itself, and is retried if that fails too.
		if err != nil || t.waiting[key] != failed || failed.Name == "" && i < free {
			requests = append(requests, ctrl.Request{NamespacedName: key})
		}
	}
	return requests
}
