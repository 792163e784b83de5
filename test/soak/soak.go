// Package soak works two tenants as their users would while it injects faults, lets things settle, and checks that nothing
// was harmed. A seed fixes the dice, but not how the processes interleave, so it repeats a run only roughly.
package soak

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-berth/berth/test/lab"
)

const (
	// pace lets a fault last into the next one or two.
	pace = time.Second
	// round is how many faults come between two checks.
	round = 100
	// settleTime outlasts the longest back-off of Kubernetes' own controllers.
	settleTime = 7 * time.Minute
)

// Soak is one run.
type Soak struct {
	lab    *lab.Lab
	random *rand.Rand
	log    io.Writer

	management, infra *proxy
	infraCredential   *credential
	infraCluster      *lab.Infra
	// issued is the data of the Secret that `berth credentials` printed.
	issued   map[string][]byte
	managers managers

	hostile  *lab.Cluster
	visitors []visitor
	outage   outage

	// What the users have made, and so what must be there.
	tenants      []*tenant
	claims       []*claim
	snapshots    []*snapshot
	extraClasses sets.Set[string]
	named        int

	taken  map[string]int
	struck map[string]*atomic.Int64
}

// Start takes over the lab's manager, and brings up two tenants on an external infra cluster. Call Stop also if it fails.
func Start(ctx context.Context, l *lab.Lab, infra *lab.Infra, seed uint64, log io.Writer) (*Soak, error) {
	s := &Soak{
		lab: l, random: rand.New(rand.NewPCG(seed, 0)), log: log,
		extraClasses: sets.New[string](), taken: map[string]int{}, struck: map[string]*atomic.Int64{},
	}
	if err := s.setUp(ctx, infra); err != nil {
		return s, err
	}
	for range 4 {
		if _, err := s.addClaim(ctx); err != nil {
			return s, err
		}
	}
	if err := s.Settle(ctx); err != nil {
		return s, err
	}
	// A short run might draw none of these.
	for _, once := range append(slices.Clone(neighbourly), fenceHost) {
		if err := s.take(ctx, []step{once}); err != nil {
			return s, err
		}
	}
	return s, nil
}

// Run injects a number of faults, with a user's step after each, and settles after each round.
func (s *Soak) Run(ctx context.Context, count int) error {
	for n := 1; n <= count; n++ {
		next := time.After(pace)
		if err := errors.Join(s.take(ctx, slices.Concat(faults, hostFaults)), s.take(ctx, slices.Concat(actions, neighbourly)), s.tend(ctx)); err != nil {
			return fmt.Errorf("at fault %d: %w", n, err)
		}
		if err := s.checkNow(ctx); err != nil {
			return fmt.Errorf("at fault %d: %w", n, err)
		}
		<-next
		if n%round == 0 || n == count {
			s.logf("settling after %d faults", n)
			if err := s.Settle(ctx); err != nil {
				return fmt.Errorf("after %d faults: %w", n, err)
			}
		}
	}
	return nil
}

// take draws steps until one finds something to act on.
func (s *Soak) take(ctx context.Context, steps []step) error {
	var urn []step
	for _, s := range steps {
		urn = append(urn, slices.Repeat([]step{s}, s.weight)...)
	}
	for {
		step := pick(s, urn)
		target, err := step.do(s, ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		if target != "" {
			s.taken[step.name]++
			s.logf("%s: %s", step.name, target)
			return nil
		}
	}
}

// tend does what kubelets and applications would do by themselves.
func (s *Soak) tend(ctx context.Context) error {
	return errors.Join(s.managers.revive(), s.reviveDrivers(ctx), s.followOutage(ctx), s.followClaims(ctx), s.followSnapshots(ctx), s.seeOffVisitors(ctx))
}

// Settle waits until all that the users asked for is there and no rule is broken. It fails with what is not so.
func (s *Soak) Settle(ctx context.Context) error {
	deadline := time.Now().Add(settleTime)
	for look := 1; ; look++ {
		err := s.tend(ctx)
		if harm := s.checkNow(ctx); errors.Is(harm, ErrTwoWriters) {
			return harm
		}
		if err == nil {
			err = errors.Join(s.unfinished(ctx), s.lingeringVisitors(), s.Check(ctx))
		}
		if err == nil || time.Now().After(deadline) {
			s.logf("looked %d times", look)
			return err
		}
		if look%30 == 0 {
			s.logf("still unsettled:\n%v", err)
		}
		select {
		case <-s.lab.Context().Done():
			return context.Cause(s.lab.Context())
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(pace):
		}
	}
}

// Summary tells how often each step was taken, and how many requests each fault struck.
func (s *Soak) Summary() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.taken)) {
		fmt.Fprintf(&text, "%5d %s", s.taken[name], name)
		if struck := s.struck[name]; struck != nil {
			fmt.Fprintf(&text, ", striking %d requests", struck.Load())
		}
		text.WriteByte('\n')
	}
	return text.String()
}

func (s *Soak) logf(format string, args ...any) {
	fmt.Fprintln(s.log, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

func (s *Soak) newName(prefix string) string {
	s.named++
	return fmt.Sprint(prefix, "-", s.named)
}

// pick returns the zero value if there is no choice.
func pick[T any](s *Soak, choices []T) (chosen T) {
	if len(choices) == 0 {
		return chosen
	}
	return choices[s.random.IntN(len(choices))]
}

func those[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}

// Sample returns a settled volume that is hot-plugged into a worker, with its cluster.
func (s *Soak) Sample() (*lab.Cluster, lab.Volume) {
	c := those(s.claims, (*claim).disk)[0]
	return c.tenant.Cluster, c.volume
}
