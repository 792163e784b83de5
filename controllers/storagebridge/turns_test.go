package storagebridge

import (
	"context"
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// storedTurns stands for the cache's index of the bridges that have a turn.
type storedTurns struct {
	client.Reader
	bridges []infrav1.StorageBridge
}

func (s *storedTurns) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*infrav1.StorageBridgeList).Items = s.bridges
	return nil
}

func TestTheEndOfATurnWakesOneBridgeHoweverManyWait(t *testing.T) {
	const bridges, limit = 200, 3
	g, ctx, stored := NewWithT(t), t.Context(), &storedTurns{}
	all := &turns{limit: limit, cache: stored, granted: sets.New[client.ObjectKey](), waiting: map[client.ObjectKey]client.ObjectKey{}}
	all.queue = workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[ctrl.Request]())
	defer all.queue.ShutDown()
	store := func(key client.ObjectKey) {
		bridge := infrav1.StorageBridge{Status: infrav1.StorageBridgeStatus{Driver: infrav1.DriverStatus{Turn: &infrav1.Turn{}}}}
		bridge.Name = key.Name
		stored.bridges = append(stored.bridges, bridge)
		all.leave(ctx, key)
	}

	var first []client.ObjectKey
	for i := range bridges {
		if key := (client.ObjectKey{Name: fmt.Sprint(i)}); all.ask(ctx, key) == nil {
			first = append(first, key)
		}
	}
	g.Expect(first).To(HaveLen(limit), "although the cache shows none of their turns")
	for _, key := range first {
		store(key)
	}
	for range bridges - limit - 2 {
		stored.bridges = stored.bridges[1:]
		woken := all.next(ctx)
		g.Expect(woken).To(HaveLen(1))
		g.Expect(all.ask(ctx, woken[0].NamespacedName)).To(Succeed())
		store(woken[0].NamespacedName)
	}
	g.Expect(all.queue.Len()).To(BeZero())

	// One that is woken and cannot use the turn passes it on.
	stored.bridges = stored.bridges[1:]
	down := all.next(ctx)[0]
	all.leave(ctx, down.NamespacedName)
	g.Expect(all.queue.Len()).To(Equal(1))
	g.Expect(all.next(ctx)).To(HaveExactElements(Not(Equal(down))))
}
