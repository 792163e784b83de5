package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/test/lab"
)

const (
	// creators is the default concurrency of Cluster API's controllers.
	creators = 10
	// overFloor is how much longer than the floor a provider may take.
	overFloor = 1.35
)

// batch is how a number of machines came up.
type batch struct {
	size     int
	took     time.Duration
	lags     []time.Duration
	requests tally
	// memory is the provider's peak.
	memory float64
	work   work
}

func (b batch) requestsEach() float64 { return b.requests.total() / float64(b.size) }

func (w *world) provision(ctx context.Context, c cluster, names []string) (b batch, err error) {
	var start, end time.Time
	b.work, err = w.workOf(func() (err error) {
		start = time.Now()
		if err := forEach(names, creators, func(name string) error { return c.addMachine(ctx, name) }); err != nil {
			return err
		}
		if end, err = w.awaitAll("Nodes to get their provider IDs", &w.joined, names); err == nil {
			_, err = w.awaitAll("machines to be provisioned", &w.provisioned, names)
		}
		return err
	})
	if err != nil {
		return b, err
	}
	b.size, b.took = len(names), end.Sub(start)
	for _, name := range names {
		b.lags = append(b.lags, w.provisioned.of(name).Sub(w.booted.of(name)))
	}
	if err := w.awaitQuiet(); err != nil {
		return b, err
	}
	if b.requests, err = w.requests(start); err != nil {
		return b, err
	}
	b.memory, err = w.provider.PeakMemory()
	return b, err
}

// warmCluster has one machine, so that the provider has started its watches and reached the tenant.
func (w *world) warmCluster(ctx context.Context, name string, infraKubeconfig []byte) (cluster, error) {
	c, err := w.addCluster(ctx, name, infraKubeconfig)
	if err == nil {
		_, err = w.provision(ctx, c, []string{name + "-first"})
	}
	return c, err
}

// compare brings machines up with the floor and then with the provider, whose world goes on to next.
func (b *bench) compare(ctx context.Context, size int, next func(ctx context.Context, w *world, measured, floor batch) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	run := func(command []string, then func(context.Context, *world, batch) error) error {
		return inWorld(ctx, command, b.boot, func(ctx context.Context, w *world) error {
			c, err := w.warmCluster(ctx, "tenant", nil)
			if err != nil {
				return err
			}
			if command[0] != self {
				b.profile(ctx, w, fmt.Sprint(size, "-machines"), time.Second+time.Duration(size)*25*time.Millisecond)
			}
			machines, err := w.provision(ctx, c, numbered("worker", size))
			if err != nil {
				return err
			}
			return then(ctx, w, machines)
		})
	}
	var floor batch
	if err := run([]string{self, floorCommand}, func(_ context.Context, _ *world, machines batch) error { floor = machines; return nil }); err != nil {
		return fmt.Errorf("the floor: %w", err)
	}
	return run(b.provider, func(ctx context.Context, w *world, measured batch) error {
		of := fmt.Sprintf("%d machines: ", size)
		b.table.add(of+"first created to last Node with a provider ID", seconds, float64(measured.took), float64(floor.took), overFloor*float64(floor.took))
		b.table.add(of+"requests for each", count, measured.requestsEach(), floor.requestsEach(), 9)
		b.table.add(of+"the provider's processor time", seconds, float64(measured.work.provider), float64(floor.work.provider), none)
		b.table.add(of+"the API servers' processor time", seconds, float64(measured.work.servers), float64(floor.work.servers), none)
		b.table.notes = append(b.table.notes, fmt.Sprintf("Requests for %d machines:\n%s", size, measured.requests))
		if err := b.keepProfile(ctx, w, fmt.Sprint(size, "-machines-heap"), liveHeapProfile); err != nil {
			return err
		}
		return next(ctx, w, measured, floor)
	})
}

func (b *bench) hundredMachines(ctx context.Context) error {
	return b.compare(ctx, 100, func(ctx context.Context, w *world, measured, _ batch) error {
		b.table.add("100 machines: peak memory", mebibytes, measured.memory, none, none)
		before, err := w.provider.liveHeap(ctx)
		if err != nil {
			return err
		}
		if err := w.addUnrelated(ctx, "tenant", 1000); err != nil {
			return err
		}
		after, err := w.provider.liveHeap(ctx)
		b.table.add("Live heap added by 1000 each of unrelated Secrets, Pods and VMs", mebibytes, after-before, none, none)
		return err
	})
}

func (w *world) addUnrelated(ctx context.Context, namespace string, each int) error {
	c := w.management.Client
	if err := c.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}); err != nil {
		return err
	}
	err := forEach(numbered("unrelated", each), creators, func(name string) error {
		meta := metav1.ObjectMeta{Namespace: namespace, Name: name}
		vm := &kubevirtv1.VirtualMachine{ObjectMeta: meta, Spec: lab.Worker{}.VirtualMachine()}
		vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyHalted)
		secret := &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"value": strings.Repeat("x", 4<<10)}}
		return lab.Create(ctx, c, vm, secret, &corev1.Pod{ObjectMeta: meta, Spec: lab.Pod(name, "").Spec})
	})
	if err != nil {
		return err
	}
	return w.awaitQuiet()
}

func (b *bench) twoHundredMachines(ctx context.Context) error {
	return b.compare(ctx, 200, func(_ context.Context, w *world, measured, floor batch) error {
		b.table.add("200 machines: VMI Ready to machine provisioned, p99", seconds, p99(measured.lags), p99(floor.lags), float64(300*time.Millisecond))
		return b.noteIdle(w, "200 machines")
	})
}

func (b *bench) noteIdle(w *world, what string) error {
	if err := w.awaitQuiet(); err != nil {
		return err
	}
	since := time.Now()
	if err := w.sleep(time.Minute); err != nil {
		return err
	}
	idle, err := w.requests(since)
	b.table.add(what+": requests in a minute at rest", count, idle.total(), none, 0)
	return err
}

func (b *bench) thousandMachines(ctx context.Context) error {
	return b.compare(ctx, 1000, func(_ context.Context, w *world, measured, _ batch) error {
		b.table.add("1000 machines: peak memory", mebibytes, measured.memory, none, 100<<20)
		program, err := w.provider.ProgramMemory()
		b.table.add("1000 machines: the program's own pages among that", mebibytes, program, none, none)
		return err
	})
}
