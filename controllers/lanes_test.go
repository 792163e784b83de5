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

const width = 3

// work runs a reconciler on fake time, with a lane for each namespace, and returns the way to wake an object.
func work(t *testing.T, reconciler reconcile.Func) (wake func(namespace, name string)) {
	queue := workqueue.NewTypedRateLimitingQueue(newBackoff())
	t.Cleanup(queue.ShutDown)
	l := newLanes(reconciler, func(_ context.Context, req ctrl.Request) string { return req.Namespace }, width)
	NewWithT(t).Expect(l.Start(t.Context(), queue)).To(Succeed())
	for range width {
		go func() {
			for req, stopped := queue.Get(); !stopped; req, stopped = queue.Get() {
				if _, err := l.Reconcile(t.Context(), req); err != nil {
					queue.AddRateLimited(req)
				}
				queue.Done(req)
			}
		}()
	}
	return func(namespace, name string) {
		queue.Add(ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}})
		synctest.Wait()
	}
}

func TestAClusterThatHangsHoldsNoWorkerAndLosesNoRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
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
		for i := range 100 {
			wake("hung", fmt.Sprint(i))
		}
		wake("healthy", "first")
		time.Sleep(workerPatience)
		wake("healthy", "second")
		g.Expect(healthy.Load()).To(BeEquivalentTo(2))
		g.Expect(begun.Load()).To(BeEquivalentTo(width))

		close(answers)
		synctest.Wait()
		g.Expect(begun.Load()).To(BeEquivalentTo(100))
	})
}

func TestAnOverdueReconcileIsFollowedUpLikeAnyOther(t *testing.T) {
	for name, first := range map[string]struct {
		result        ctrl.Result
		err           error
		panics, woken bool
	}{
		"an error":          {err: errors.New("failed")},
		"a panic":           {panics: true},
		"a revisit":         {result: ctrl.Result{RequeueAfter: time.Second}},
		"an event meantime": {woken: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs, overlaps, running atomic.Int32
				var wake func(string, string)
				wake = work(t, func(context.Context, ctrl.Request) (ctrl.Result, error) {
					overlaps.Add(running.Add(1) - 1)
					defer running.Add(-1)
					if runs.Add(1) > 1 {
						return ctrl.Result{}, nil
					}
					time.Sleep(2 * workerPatience)
					if first.panics {
						panic("failed")
					}
					if first.woken {
						wake("slow", "object")
						time.Sleep(time.Second)
					}
					return first.result, first.err
				})
				wake("slow", "object")
				time.Sleep(time.Hour)
				NewWithT(t).Expect([]int32{runs.Load(), overlaps.Load()}).To(Equal([]int32{2, 0}), "runs, and overlaps among them")
			})
		})
	}
}
