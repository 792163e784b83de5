package report

import (
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/capi-berth/berth/internal/problem"
)

const (
	// conflictDelay lets the cache catch up with the write that won.
	conflictDelay = 100 * time.Millisecond
	// maxRaces is how many reconciles in a row may end in a conflict before that counts as a failure. A webhook can
	// answer with one for ever.
	maxRaces = 20
)

// lostRace is true if all that is worth a retry in err is conflicts, which only mean that the reconcile must run again.
func (r *Report) lostRace(err error) bool {
	return r.races < maxRaces && onlyConflicts(problem.Transient(err))
}

func onlyConflicts(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(part error) bool { return !onlyConflicts(part) })
	}
	return apierrors.IsConflict(err)
}

// countRace keeps the count for the next reconcile, which starts afresh after any other ending.
func (r *Report) countRace(err error) {
	if onlyConflicts(err) {
		r.reporter.races.Add(r.object.GetUID(), r.races+1)
	} else if r.races > 0 {
		r.reporter.races.Remove(r.object.GetUID())
	}
}
