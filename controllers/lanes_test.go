package controllers

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const (
	width   = 50
	workers = clustersAtOnce * width
)

func byNamespace(_ context.Context, req ctrl.Request) string { return req.Namespace }

// work runs a reconciler on fake time, with a lane for each namespace, and returns the way to wake an object.
func work(t *testing.T, reconciler reconcile.Func) (wake func(namespace, name string)) {
	queue := workqueue.NewTypedRateLimitingQueue(options(workers).RateLimiter)
	t.Cleanup(queue.ShutDown)
	l := newLanes(reconciler, width, workers, byNamespace)
	NewWithT(t).Expect(l.Start(t.Context(), queue)).To(Succeed())
	for range workers {
		go func() {
			for req, stopped := queue.Get(); !stopped; req, stopped = queue.Get() {
				_, _ = l.Reconcile(t.Context(), req)
				queue.Done(req)
			}
		}()
	}
	return func(namespace, name string) {
		queue.Add(ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}})
		synctest.Wait()
	}
}

func TestClustersThatHangLeaveWorkersForOthersAndLoseNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hungClusters, machines = 7, 2 * width
		g, answers := NewWithT(t), make(chan struct{})
		var begun, healthy atomic.Int32
		wake := work(t, func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			if req.Namespace == "healthy" {
				healthy.Add(1)
			} else {
				begun.Add(1)
				<-answers
			}
			return ctrl.Result{}, nil
		})
		for cluster := range hungClusters {
			for i := range machines {
				wake(fmt.Sprint("hung-", cluster), fmt.Sprint(i))
			}
			if cluster == 0 {
				g.Expect(begun.Load()).To(BeEquivalentTo(width))
			}
		}
		wake("healthy", "first")
		wake("healthy", "second")
		g.Expect(healthy.Load()).To(BeEquivalentTo(2))

		close(answers)
		synctest.Wait()
		g.Expect(begun.Load()).To(BeEquivalentTo(hungClusters * machines))
	})
}

// The controller counts what its worker gets back, and recovers a panic there.
func TestASlowFailureOrAPanicReachesTheWorkerAndFreesTheLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, failure := NewWithT(t), errors.New("failed")
		l := newLanes(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			if time.Sleep(time.Minute); req.Name == "panics" {
				panic(failure)
			}
			return ctrl.Result{}, failure
		}), 1, 1, byNamespace)
		g.Expect(func() {
			_, _ = l.Reconcile(t.Context(), ctrl.Request{NamespacedName: client.ObjectKey{Name: "panics"}})
		}).To(PanicWith(failure))
		g.Expect(l.Reconcile(t.Context(), ctrl.Request{})).Error().To(MatchError(failure))
	})
}
