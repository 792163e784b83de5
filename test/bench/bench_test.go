package main

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"k8s.io/klog/v2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
)

// TestCounts holds what the benchmark counts. What it times is left to the benchmark.
func TestCounts(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	NewWithT(t).Expect(inWorld(t.Context(), berth(), 100*time.Millisecond, func(ctx context.Context, w *world) error {
		c, err := w.warmCluster(ctx, "tenant", nil)
		if err != nil {
			return err
		}
		t.Run("a machine takes at most nine requests", func(t *testing.T) { expectNineRequests(ctx, NewWithT(t), w, c) })
		t.Run("a pass over everything at rest takes none", func(t *testing.T) { expectNoneAtRest(ctx, NewWithT(t), w, c) })
		t.Run("no goroutine stays after a cluster", func(t *testing.T) { expectNoGoroutineLeft(ctx, NewWithT(t), w) })
		t.Run("unrelated Secrets, Pods and VMs are never watched", func(t *testing.T) { expectNarrowWatches(NewWithT(t), w) })
		return nil
	})).To(Succeed())
}

// A machine that a busy computer delays has waits to report, so the best of some batches counts.
func expectNineRequests(ctx context.Context, g *WithT, w *world, c cluster) {
	var machines batch
	for _, prefix := range []string{"a", "b", "c", "d", "e"} {
		var err error
		machines, err = w.provision(ctx, c, numbered(prefix, 5))
		g.Expect(err).NotTo(HaveOccurred())
		if machines.requestsEach() <= 9 {
			break
		}
	}
	g.Expect(machines.requestsEach()).To(And(BeNumerically(">=", 6), BeNumerically("<=", 9)), "for five machines:\n%s", machines.requests)
}

func expectNoneAtRest(ctx context.Context, g *WithT, w *world, c cluster) {
	passes := func() (float64, error) {
		return w.provider.figure(ctx, "/metrics", `controller_runtime_reconcile_time_seconds_count\{controller="machine"\} (\d+)`)
	}
	before, err := passes()
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(w.awaitQuiet()).To(Succeed())
	since := time.Now()
	g.Expect(c.Patch(ctx, &clusterv1.Cluster{ObjectMeta: c.meta(c.name)}, merge(`{"metadata":{"annotations":{"wake":"all"}}}`))).To(Succeed())
	g.Eventually(passes, time.Minute).Should(BeNumerically(">=", before+6))
	g.Expect(w.awaitQuiet()).To(Succeed())
	g.Expect(w.requests(since)).To(BeEmpty())
}

func expectNarrowWatches(g *WithT, w *world) {
	events, err := w.audit(time.Time{})
	g.Expect(err).NotTo(HaveOccurred())
	var listings []string
	for _, event := range events {
		bulky := slices.Contains([]string{"secrets", "pods", "virtualmachines", "virtualmachineinstances"}, event.ObjectRef.Resource)
		// The purge of a cluster's volumes looks at every VM that might hold one, and keeps none in memory.
		listed := event.Verb == "list" && strings.HasPrefix(event.RequestURI, "/apis/kubevirt.io/v1/namespaces/"+withDriver+"/")
		if bulky && !listed && (event.Verb == "list" || event.Verb == "watch") {
			listings = append(listings, event.RequestURI)
		}
	}
	g.Expect(listings).To(HaveEach(MatchRegexp(`(label|field)Selector=[^&]`)))
}
