// Bench measures a provider's real binary against real API servers, while it plays Cluster API and KubeVirt itself.
// docs/development/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/kubelet"
	"github.com/capi-berth/berth/test/lab/kubevirt/real"
)

// bench is one run's settings and findings.
type bench struct {
	otherProvider, only string
	rounds              int
	boot                time.Duration
	profiles            string
	peers               string
	real                real.Options

	provider []string
	table    table
}

type scenario struct {
	name string
	run  func(*bench, context.Context) error
	// ownKinds is true of work that only Berth does.
	ownKinds bool
}

var scenarios = []scenario{
	{"100", (*bench).hundredMachines, false},
	{"200", (*bench).twoHundredMachines, false},
	{"1000", (*bench).thousandMachines, false},
	{"fleet", (*bench).fleet, true},
	{"claims", (*bench).claims, true},
	{"hosts", (*bench).hostLabel, true},
	{"classes", (*bench).classes, true},
	{"attach", (*bench).attach, true},
	{"failure", (*bench).failure, true},
	{"outage", (*bench).outage, true},
	{"network", (*bench).loadBalancers, true},
}

func berth() []string { return []string{testenv.Path("bin", "berth"), "manager"} }

func main() {
	ctrl.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard())
	if len(os.Args) > 1 && os.Args[1] == floorCommand {
		os.Exit(run(runFloor))
	}
	b := &bench{}
	flag.StringVar(&b.otherProvider, "provider", "", "command line of another provider that serves the same kinds, split at spaces (default bin/berth manager)")
	flag.StringVar(&b.only, "only", "", "scenarios to run, from 100,200,1000,fleet,claims,hosts,classes,attach,failure,outage,network (default all, or the first three for another provider)")
	flag.DurationVar(&b.boot, "boot", 3*time.Second, "time that a VM takes to boot")
	flag.StringVar(&b.profiles, "profiles", "", "folder for the provider's CPU and heap profiles")
	flag.IntVar(&b.rounds, "rounds", 1, "how often to run each scenario; the table gives the median and the range")
	flag.StringVar(&b.real.Release, "kubevirt-images", "", "instead of the scenarios, time volumes on the real KubeVirt from this folder; make bench-real gives it")
	flag.StringVar(&b.peers, "peers", "", "folder with the kubevirt-csi that --kubevirt-images compares with")
	flag.Parse()
	if b.real.Release != "" {
		os.Exit(kubelet.Isolate(func() int { return run(b.measure) }))
	}
	os.Exit(run(b.measure))
}

// run returns an exit status.
func run(work func(context.Context) error) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := work(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		return 1
	}
	return 0
}

func (b *bench) measure(ctx context.Context) error {
	if b.rounds < 1 {
		return errors.New("--rounds must be at least 1")
	}
	b.provider = berth()
	chosen := slices.Clone(scenarios)
	if command := strings.Fields(b.otherProvider); len(command) > 0 {
		b.provider, chosen = command, slices.DeleteFunc(chosen, func(s scenario) bool { return s.ownKinds })
	}
	switch {
	case b.real.Release != "":
		chosen = []scenario{{"volumes", (*bench).volumes, true}}
	case b.only != "":
		chosen = nil
		for name := range strings.SplitSeq(b.only, ",") {
			i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
			if i < 0 {
				return fmt.Errorf("--only: there is no scenario %q", name)
			}
			chosen = append(chosen, scenarios[i])
		}
	}
	defer b.table.print(os.Stdout)
	for _, s := range slices.Repeat(chosen, b.rounds) {
		fmt.Fprintln(os.Stderr, "measuring", s.name)
		if err := s.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
