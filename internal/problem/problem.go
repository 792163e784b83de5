// Package problem tells apart the three ways in which work stops short.
//
// Work is waiting when it will go on by itself, and stalled when a person must act. Both carry a condition reason, and
// are retried on a timer only if no watch would report the change that ends them. Every other error is transient, and is
// retried with backoff.
package problem

import (
	"errors"
	"fmt"
)

// Problem is a wait or a stall. Its message names the object and the remedy.
type Problem struct {
	Reason  string
	Message string
	Stalled bool
	// Unwatched marks a problem whose end no watch would report, so that it is retried like a transient error.
	Unwatched bool
	// Cause is the error behind the problem, if any.
	Cause error
}

func (p *Problem) Error() string { return p.Message }

func (p *Problem) Unwrap() error { return p.Cause }

// Waiting returns a problem that ends by itself.
func Waiting(reason, format string, args ...any) error {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Stalled returns a problem that a person must solve.
func Stalled(reason, format string, args ...any) error {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true}
}

// Unwatched returns a stall about an object that nobody watches.
func Unwatched(reason, format string, args ...any) error {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Stalled: true, Unwatched: true}
}

// Polled returns a wait whose end no watch would report.
func Polled(reason, format string, args ...any) error {
	return &Problem{Reason: reason, Message: fmt.Sprintf(format, args...), Unwatched: true}
}

// As returns the problem that err wraps, or nil if err is nil or transient.
func As(err error) *Problem {
	p, _ := errors.AsType[*Problem](err)
	return p
}

// Transient returns the parts of err that are worth a retry, or nil.
func Transient(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var transient []error
		for _, part := range joined.Unwrap() {
			transient = append(transient, Transient(part))
		}
		return errors.Join(transient...)
	}
	if p := As(err); p != nil && !p.Unwatched {
		return nil
	}
	return err
}
