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
	for name, first := range map[string]func(wake func()) (ctrl.Result, error){
		"an error":          func(func()) (ctrl.Result, error) { return ctrl.Result{}, errors.New("failed") },
		"a panic":           func(func()) (ctrl.Result, error) { panic("failed") },
		"a revisit":         func(func()) (ctrl.Result, error) { return ctrl.Result{RequeueAfter: time.Second}, nil },
		"an event meantime": func(wake func()) (ctrl.Result, error) { wake(); time.Sleep(time.Second); return ctrl.Result{}, nil },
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
					return first(func() { wake("slow", "object") })
				})
				wake("slow", "object")
				time.Sleep(time.Hour)
				NewWithT(t).Expect([]int32{runs.Load(), overlaps.Load()}).To(Equal([]int32{2, 0}), "runs, and overlaps among them")
			})
		})
	}
}
