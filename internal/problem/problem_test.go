package problem_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/capi-berth/berth/internal/problem"
)

func TestOnlyWhatNoWatchEndsIsRetried(t *testing.T) {
	g := NewWithT(t)
	waiting, stalled, unwatched := problem.Waiting("R", "w"), problem.Stalled("R", "s"), problem.Unwatched("R", "u")
	g.Expect(problem.Transient(errors.Join(waiting, fmt.Errorf("wrapped: %w", stalled)))).To(Succeed())
	g.Expect(problem.Transient(unwatched)).To(MatchError(unwatched))
	g.Expect(problem.Transient(errors.Join(waiting, errors.Join(stalled, io.EOF)))).To(And(MatchError(io.EOF), MatchError("EOF")))
}
