package main

import (
	"context"
	"fmt"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/storage"
)

// classes goes by each bridge's status. As the tenants share an API server, the class itself is there with the first of them.
func (b *bench) classes(ctx context.Context) error {
	return inWorld(ctx, b.provider, b.boot, func(ctx context.Context, w *world) error {
		var listed stamps
		err := follow(ctx, w.management.Config, &infrav1.StorageBridge{}, func(bridge *infrav1.StorageBridge) {
			for _, class := range bridge.Status.Classes {
				listed.stamp(class.Name + "/" + bridge.Name)
			}
		}, nil)
		if err != nil {
			return err
		}
		reach := func(class string, tenants int) (time.Time, error) {
			return w.awaitAll("bridges to list "+class, &listed, numbered(class+"/tenant", tenants))
		}
		var heaps []float64
		had := 0
		for _, step := range []struct {
			tenants int
			target  float64
		}{{5, none}, {50, float64(2 * time.Second)}} {
			err := forEach(numbered("tenant", step.tenants)[had:], creators, func(name string) error { _, err := w.addCluster(ctx, name, nil); return err })
			if had = step.tenants; err != nil {
				return err
			}
			if _, err := reach(storage.Replicated, had); err != nil {
				return err
			}
			if err := w.awaitQuiet(); err != nil {
				return err
			}
			b.profile(ctx, w, fmt.Sprint(had, "-tenants"), 3*time.Second)
			class, start := storage.CephClass(fmt.Sprint("new-", had), storagev1.VolumeBindingWaitForFirstConsumer, hosts.ZoneA), time.Now()
			if err := w.management.Client.Create(ctx, class); err != nil {
				return err
			}
			end, err := reach(class.Name, had)
			if err != nil {
				return err
			}
			b.table.add(fmt.Sprintf("%d tenants: a new infra class reaches all", had), seconds, float64(end.Sub(start)), none, step.target)
			if err := b.noteRequests(w, fmt.Sprintf("a new class in %d tenants", had), start); err != nil {
				return err
			}
			heap, err := w.provider.liveHeap(ctx)
			if heaps = append(heaps, heap); err != nil {
				return err
			}
		}
		b.table.add("The manager's live heap for each further tenant", mebibytes, (heaps[1]-heaps[0])/45, none, none)
		return b.keepProfile(ctx, w, "50-tenants-heap", liveHeapProfile)
	})
}

func (b *bench) noteRequests(w *world, what string, since time.Time) error {
	if err := w.awaitQuiet(); err != nil {
		return err
	}
	requests, err := w.requests(since)
	b.table.notes = append(b.table.notes, fmt.Sprintf("Requests for %s:\n%s", what, requests))
	return err
}
