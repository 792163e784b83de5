package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/cloudprovider/volumes"
)

// call is one attempt at a step.
type call func(context.Context) error

func failsWith(err error) call { return func(context.Context) error { return err } }

func waitsFor(what string) call {
	return func(ctx context.Context) error {
		<-ctx.Done()
		if what == "" {
			return ctx.Err()
		}
		return fmt.Errorf("still waiting for %s: %w", what, ctx.Err())
	}
}

func TestAStepEndsWithItsCause(t *testing.T) {
	busy := failsWith(errors.New("the pool is busy"))
	for name, c := range map[string]struct {
		// The last call is repeated.
		calls   []call
		result  Result
		message string
		took    time.Duration
	}{
		"an error that passes": {[]call{busy, busy, failsWith(nil)}, Passed, "", 3 * time.Second},
		"an error that stays":  {[]call{busy}, Failed, "the pool is busy", 3 * time.Second},
		"a refusal":            {[]call{failsWith(volumes.ErrInvalid)}, Failed, "invalid request", 0},
		"a wait, which uses up no retry": {
			[]call{waitsFor("a"), waitsFor("b"), waitsFor("c"), failsWith(nil)}, Passed, "", 3 * attemptTime},
		"a wait without end": {[]call{waitsFor("the disk")}, Failed, "not done within 1m40s: still waiting for the disk", 100 * time.Second},
		"a cause that later attempts do not find": {
			[]call{waitsFor("the disk"), waitsFor("")}, Failed, "not done within 1m40s: still waiting for the disk", 100 * time.Second},
		"a cause that changes in the last attempt": {
			[]call{waitsFor("a"), waitsFor("a"), waitsFor("a"), waitsFor("b")}, Failed,
			"not done within 1m40s: still waiting for b; before that: still waiting for a", 100 * time.Second},
		"silence": {[]call{waitsFor("")}, Failed, "not done within 1m40s: the infra cluster did not answer", 100 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, start, attempts := NewWithT(t), time.Now(), 0
				tried := &trial{of: &run{Options: Options{Timeout: 100 * time.Second, Retries: 2, Progress: io.Discard}}}
				result, message := tried.judge(t.Context(), step{take: func(_ *trial, ctx context.Context) (string, error) {
					attempts++
					return "", c.calls[min(attempts, len(c.calls))-1](ctx)
				}})
				g.Expect(result).To(Equal(c.result))
				g.Expect(message).To(Equal(c.message))
				g.Expect(time.Since(start)).To(Equal(c.took))
			})
		})
	}
}
