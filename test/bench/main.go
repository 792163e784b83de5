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
)

// bench is one run's settings and findings.
type bench struct {
	provider []string
	boot     time.Duration
	profiles string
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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	run := measure
	if len(os.Args) > 1 && os.Args[1] == floorCommand {
		run = runFloor
	}
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measure(ctx context.Context) error {
	b := &bench{provider: berth()}
	provider := flag.String("provider", "", "command line of another provider that serves the same kinds, split at spaces (default bin/berth manager)")
	only := flag.String("only", "", "scenarios to run, from 100,200,1000,fleet,claims,hosts,classes,attach,failure,outage,network (default all, or the first three for another provider)")
	flag.DurationVar(&b.boot, "boot", 3*time.Second, "time that a VM takes to boot")
	flag.StringVar(&b.profiles, "profiles", "", "folder for the provider's CPU and heap profiles")
	rounds := flag.Int("rounds", 1, "how often to run each scenario; the table gives the median and the range")
	flag.Parse()
	if *rounds < 1 {
		return errors.New("--rounds must be at least 1")
	}

	chosen := slices.Clone(scenarios)
	if command := strings.Fields(*provider); len(command) > 0 {
		b.provider, chosen = command, slices.DeleteFunc(chosen, func(s scenario) bool { return s.ownKinds })
	}
	if *only != "" {
		chosen = nil
		for name := range strings.SplitSeq(*only, ",") {
			i := slices.IndexFunc(scenarios, func(s scenario) bool { return s.name == name })
			if i < 0 {
				return fmt.Errorf("--only: there is no scenario %q", name)
			}
			chosen = append(chosen, scenarios[i])
		}
	}
	defer b.table.print(os.Stdout)
	for _, s := range slices.Repeat(chosen, *rounds) {
		fmt.Fprintln(os.Stderr, "measuring", s.name)
		if err := s.run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
