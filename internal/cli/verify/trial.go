package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/scratch"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// trial tries one class. It has a VM of its own, since one volume that is stuck holds up all others of a VM.
type trial struct {
	of       *run
	tenant   *scratch.Tenant
	class    storagev1.StorageClass
	bus      infrav1.Bus
	canShare bool
	// snapshotClass is empty if none serves the class.
	snapshotClass string
	// volumesStay and snapshotsStay say why none may be made, if so.
	volumesStay, snapshotsStay error

	// What the steps leave for later ones.
	spec     volumes.Spec
	volume   volumes.Volume
	unbound  bool
	place    topology.Place
	instance types.UID
	host     string
	attached []string

	outcomes []Step
	// incomplete is true if a step that applies was not taken.
	incomplete bool
	leftovers  []Leftover
}

// step can be repeated until it succeeds, and then tells what it saw.
type step struct {
	name string
	// needs names the step that must have passed.
	needs string
	take  func(*trial, context.Context) (string, error)
	// abort ends what a step that failed may still have under way. It may be nil.
	abort func(*trial, context.Context)
}

var steps = []step{
	{name: "provision", take: (*trial).provision},
	{name: "boot", needs: "provision", take: (*trial).boot},
	{name: "attach", needs: "boot", take: (*trial).attach},
	{name: "migrate", needs: "attach", take: (*trial).migrate, abort: (*trial).abortMigration},
	{name: "expand", needs: "attach", take: (*trial).expand},
	{name: "snapshot", needs: "attach", take: (*trial).snapshot},
	{name: "restore", needs: "snapshot", take: (*trial).restore},
	{name: "detach", needs: "attach", take: (*trial).detach},
}

// shareStep is taken only for a StorageBridge that has shared filesystems.
var shareStep = step{name: "share", needs: "boot", take: (*trial).share}

const cleanupStep = "cleanup"

// The ways in which a step ends without a verdict.
type (
	// inapplicable says why the class has no such step.
	inapplicable string
	// untried says what kept a step that applies from being taken.
	untried string
)

func (e inapplicable) Error() string { return string(e) }
func (e untried) Error() string      { return string(e) }

func (t *trial) run(ctx context.Context) {
	following, stop := context.WithCancel(context.WithoutCancel(ctx))
	var follower sync.WaitGroup
	follower.Go(func() { t.tenant.Follow(following) })
	defer follower.Wait()
	defer stop()

	passed, steps := map[string]bool{"": true}, steps
	if t.of.Bridge.SharedFilesystems != nil {
		steps = append(slices.Clone(steps), shareStep)
	}
	for _, s := range steps {
		outcome := Step{Name: s.name, Result: Skipped, implied: true}
		switch {
		case ctx.Err() != nil:
			outcome.Message, t.incomplete = "the run was interrupted", true
		case !passed[s.needs]:
			outcome.Message = s.needs + " did not pass"
		default:
			outcome = t.timed(s.name, func() (Result, string) { return t.judge(ctx, s) })
		}
		if outcome.Result == Failed && s.abort != nil {
			s.abort(t, ctx)
		}
		passed[s.name] = outcome.Result == Passed
		t.outcomes = append(t.outcomes, outcome)
	}
	if provision := &t.outcomes[0]; t.unbound {
		provision.Result, provision.Message = Skipped, "the class binds late, and the volume was never attached"
	}
	t.outcomes = append(t.outcomes, t.timed(cleanupStep, func() (Result, string) { return t.cleanUp(following) }))
}

func (t *trial) timed(name string, do func() (Result, string)) Step {
	t.say(name, "begins")
	start := time.Now()
	result, message := do()
	took := time.Since(start).Round(100 * time.Millisecond)
	t.say(name, strings.TrimSuffix(fmt.Sprintf("%s after %s: %s", result, took, message), ": "))
	return Step{Name: name, Result: result, Message: message, Seconds: took.Seconds()}
}

func (t *trial) judge(ctx context.Context, s step) (Result, string) {
	limited, cancel := context.WithTimeout(ctx, t.of.Timeout)
	defer cancel()
	saw, err := t.persist(limited, s)
	switch {
	case err == nil:
		return Passed, saw
	case errors.As(err, new(inapplicable)):
		return Skipped, err.Error()
	case errors.As(err, new(untried)):
		t.incomplete = true
		return Skipped, err.Error()
	case ctx.Err() != nil:
		t.incomplete = true
		return Interrupted, words(err)
	case limited.Err() != nil:
		return Failed, overdue(t.of.Timeout, err)
	}
	return Failed, words(err)
}

func (t *trial) cleanUp(ctx context.Context) (Result, string) {
	ctx, cancel := context.WithTimeout(ctx, t.of.CleanupTimeout)
	defer cancel()
	left, err := t.tenant.Clear(ctx)
	var names []string
	for _, remnant := range left {
		names = append(names, remnant.String())
		t.leftovers = append(t.leftovers, Leftover{Object: remnant.String(), Command: remnant.Command})
	}
	switch {
	case err != nil && len(left) == 0:
		t.leftovers = append(t.leftovers, Leftover{Object: "not known", Command: t.of.removal(t.of.id)})
		fallthrough
	case err != nil:
		return Failed, overdue(t.of.CleanupTimeout, err)
	case len(left) == 0:
		return Passed, ""
	case t.of.AllowLeftovers:
		return Skipped, "the policy Retain keeps " + strings.Join(names, " and ")
	}
	return Failed, "the policy Retain keeps " + strings.Join(names, " and ")
}

func (t *trial) say(step, text string) { t.of.say("%s: %s %s", t.class.Name, step, text) }
