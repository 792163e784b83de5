package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capi-berth/berth/cloudprovider/disks"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// attemptTime bounds one call. A call says what it waits for only when it ends, so this is also how often progress shows.
const attemptTime = 30 * time.Second

// final is a failure that no retry would change.
type final string

func (e final) Error() string { return string(e) }

// persist repeats a step as the CSI sidecars repeat a call, since a provisioner's error, say, need not be its last word.
func (t *trial) persist(ctx context.Context, s step) (string, error) {
	pauses := wait.Backoff{Duration: time.Second, Factor: 2, Cap: attemptTime, Steps: math.MaxInt}
	var earlier error
	for retries := t.of.Retries; ; {
		attempt, cancel := context.WithTimeout(ctx, attemptTime)
		saw, err := s.take(t, attempt)
		waiting := attempt.Err() != nil
		cancel()
		switch {
		case err == nil, isFinal(err):
			return saw, err
		case ctx.Err() != nil:
			return "", fullest(err, earlier)
		case waiting:
			t.say(s.name, "goes on: "+cmp.Or(words(err), "the infra cluster is slow to answer"))
		case retries == 0:
			return "", err
		default:
			retries--
			pause := pauses.Step()
			t.say(s.name, fmt.Sprintf("is tried again in %s: %s", pause, words(err)))
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return "", err
			}
		}
		if words(err) != "" {
			earlier = err
		}
	}
}

func isFinal(err error) bool {
	refusals := []error{volumes.ErrInvalid, volumes.ErrSize, volumes.ErrDenied, volumes.ErrTopology, volumes.ErrExists, disks.ErrRefused}
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(err, refusal) }) ||
		errors.As(err, new(final)) || errors.As(err, new(migrations.Failure)) || errors.As(err, new(migrations.Denial)) ||
		errors.As(err, new(inapplicable)) || errors.As(err, new(untried)) ||
		apierrors.IsUnauthorized(err)
}

// fullest keeps the cause that an attempt which was cut short had no time to find again.
func fullest(last, earlier error) error {
	switch {
	case earlier == nil || strings.Contains(words(last), words(earlier)):
		return last
	case words(last) == "":
		return earlier
	}
	return fmt.Errorf("%s; before that: %w", words(last), earlier)
}

// words returns an error without the context's own, which tells nothing.
func words(err error) string {
	text := err.Error()
	for _, end := range []error{context.DeadlineExceeded, context.Canceled} {
		if cut, found := strings.CutSuffix(text, end.Error()); found {
			text = strings.TrimSuffix(cut, ": ")
		}
	}
	return text
}

func overdue(timeout time.Duration, err error) string {
	return fmt.Sprintf("not done within %s: %s", timeout, cmp.Or(words(err), "the infra cluster did not answer"))
}

// await repeats check while it returns a waiting problem. If the context ends first, it returns the last of those.
func (t *trial) await(ctx context.Context, check func(*infracluster.Access) error) error {
	var waiting error
	err := t.of.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		err := check(infra)
		if p := problem.As(err); p != nil && !p.Stalled {
			waiting = err
			return false, nil
		}
		return err == nil, err
	})
	if err != nil && ctx.Err() != nil && waiting != nil {
		return waiting
	}
	return err
}

func waitFor(format string, args ...any) error {
	return problem.Waiting("Waiting", "still waiting for "+format, args...)
}
