package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const (
	smallFleet, largeFleet = 20, 200
	// overSmallFleet is how much more processor time the large fleet may take.
	overSmallFleet = 12
)

// fleet makes clusters in one namespace, where each could wake all the others.
func (b *bench) fleet(ctx context.Context) error {
	for _, way := range []struct {
		name  string
		width int
	}{{"at once", creators}, {"in turn", 1}} {
		var times []float64
		for _, size := range []int{smallFleet, largeFleet} {
			err := inWorld(ctx, b.provider, b.boot, func(ctx context.Context, w *world) error {
				if size == largeFleet && way.width > 1 {
					b.profile(ctx, w, "fleet", 15*time.Second)
				}
				took, err := w.addFleet(ctx, size, way.width)
				if times = append(times, float64(took.provider)); err != nil {
					return err
				}
				b.table.add(fmt.Sprintf("%d clusters in one namespace, made %s: processor time", size, way.name), seconds, float64(took.provider), none, none)
				if size < largeFleet || way.width == 1 {
					return nil
				}
				peak, err := w.provider.PeakMemory()
				b.table.add(fmt.Sprintf("%d clusters: peak memory", size), mebibytes, peak, none, 175<<20)
				return errors.Join(err, b.keepProfile(ctx, w, "fleet-heap", liveHeapProfile), b.keepProfile(ctx, w, "fleet-goroutines", "goroutine"))
			})
			if err != nil {
				return err
			}
		}
		b.table.add("The large fleet over the small, made "+way.name, count, times[1]/times[0], none, overSmallFleet)
	}
	return nil
}

// addFleet makes a first cluster that does not count. A width of one waits for each cluster before it makes the next.
func (w *world) addFleet(ctx context.Context, size, width int) (work, error) {
	var published, propagated, labelled stamps
	kubeconfig, err := providerKubeconfig(w.tenant, "")
	err = errors.Join(err,
		follow(ctx, w.management.Config, &infrav1.KubevirtCluster{}, func(c *infrav1.KubevirtCluster) {
			if len(c.Status.FailureDomains) > 0 {
				published.stamp(c.Name)
			}
		}, nil),
		follow(ctx, w.management.Config, &infrav1.StorageBridge{}, func(bridge *infrav1.StorageBridge) {
			if meta.IsStatusConditionTrue(bridge.Status.Conditions, infrav1.ClassesPropagatedCondition) {
				propagated.stamp(bridge.Name)
			}
		}, nil),
		follow(ctx, w.management.Config, &clusterv1.MachineDeployment{}, func(deployment *clusterv1.MachineDeployment) {
			if deployment.Annotations[infrav1.AutoscalerLabelsAnnotation] != "" {
				labelled.stamp(deployment.Name)
			}
		}, nil))
	if err != nil {
		return work{}, err
	}
	await := func(names ...string) error {
		return w.await("the clusters to be served", func() bool {
			return !slices.ContainsFunc([]*stamps{&published, &propagated, &labelled}, func(s *stamps) bool { _, all := s.last(names); return !all })
		})
	}
	add := func(names []string) error {
		err := forEach(names, width, func(name string) error {
			c := cluster{w.management.Client, "fleet", name}
			if err := errors.Join(c.create(ctx, kubeconfig, nil), c.addDeployment(ctx)); err != nil || width > 1 {
				return err
			}
			return await(name)
		})
		if err != nil {
			return err
		}
		return errors.Join(await(names...), w.awaitQuiet())
	}
	if err := add([]string{"first"}); err != nil {
		return work{}, err
	}
	return w.workOf(func() error { return add(numbered("tenant", size)) })
}
