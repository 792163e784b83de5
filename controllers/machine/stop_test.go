package machine_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	. "github.com/onsi/gomega"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/controllertest"
)

// A manager that hangs as it stops keeps its lease from the next one. Each busy controller is one chance of that.
func TestAManagerStopsWhileItsWorkersAreHandedRequests(t *testing.T) {
	const busyControllers = 20
	f := env.SerialFixture(t)
	var passes atomic.Int64
	f.Restart(func(_ context.Context, mgr ctrl.Manager, _ controllers.Shared) error {
		for i := range busyControllers {
			if err := addBusyController(mgr, fmt.Sprint("busy-", i), &passes); err != nil {
				return err
			}
		}
		return nil
	})
	f.Eventually(passes.Load).Should(BeNumerically(">", 500*busyControllers))
	f.Restart()
}

// addBusyController adds a controller that always has work for about half of its workers.
func addBusyController(mgr ctrl.Manager, name string, passes *atomic.Int64) error {
	var queue workqueue.TypedRateLimitingInterface[ctrl.Request]
	return ctrl.NewControllerManagedBy(mgr).Named(name).
		WithOptions(controller.Options{MaxConcurrentReconciles: 2 * controllertest.Concurrency}).
		WatchesRawSource(source.Func(func(_ context.Context, own workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			queue = own
			for i := range controllertest.Concurrency {
				var req ctrl.Request
				req.Name = fmt.Sprint(i)
				queue.Add(req)
			}
			return nil
		})).
		Complete(reconcile.Func(func(_ context.Context, req ctrl.Request) (ctrl.Result, error) {
			passes.Add(1)
			queue.Add(req)
			return ctrl.Result{}, nil
		}))
}
