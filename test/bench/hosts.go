package main

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

func (b *bench) hostLabel(ctx context.Context) error {
	return inWorld(ctx, b.provider, b.boot, func(ctx context.Context, w *world) error {
		c, err := w.warmCluster(ctx, "tenant", nil)
		if err != nil {
			return err
		}
		if err := c.addDeployment(ctx); err != nil {
			return err
		}
		if _, err := w.provision(ctx, c, numbered("worker", 2000)); err != nil {
			return err
		}
		woken, err := w.labelHost(ctx, "example.com/unrelated")
		b.table.add("2000 machines: reconciles for an unrelated label on their host", count, woken, none, 0)
		return err
	})
}

// labelHost labels the host of every VM, and counts the reconciles that follow.
func (w *world) labelHost(ctx context.Context, key string) (float64, error) {
	before, err := w.steadyReconciles(ctx)
	if err != nil {
		return 0, err
	}
	host := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: hosts.Name(hosts.ZoneA, 1)}}
	patchErr := w.management.Client.Patch(ctx, host, merge(`{"metadata":{"labels":{%q:"changed"}}}`, key))
	after, err := w.steadyReconciles(ctx)
	return after - before, errors.Join(patchErr, err)
}

// reconcileCounts has every controller. The passes of tenants are its probes, and do not count.
var reconcileCounts = regexp.MustCompile(`controller_runtime_reconcile_time_seconds_count\{controller="([^"]+)"\} (\S+)`)

// steadyReconciles waits for a count that has outlasted the grace period of a new machine's waits.
func (w *world) steadyReconciles(ctx context.Context) (float64, error) {
	for last := -1.0; ; {
		metrics, err := w.provider.scrape(ctx, "/metrics")
		if err != nil {
			return 0, err
		}
		var sum float64
		for _, match := range reconcileCounts.FindAllStringSubmatch(string(metrics), -1) {
			if n, _ := strconv.ParseFloat(match[2], 64); match[1] != "tenants" {
				sum += n
			}
		}
		if sum == last {
			return sum, nil
		}
		last = sum
		if err := w.sleep(11 * time.Second); err != nil {
			return 0, err
		}
	}
}
