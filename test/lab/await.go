package lab

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/cluster-api/util/conditions"
)

const (
	// DefaultTimeout bounds a wait that fails on the simulator, on a machine that may be very busy.
	DefaultTimeout = 5 * time.Minute
	// PollInterval is the time between two looks at something that is awaited.
	PollInterval = 250 * time.Millisecond
)

// Await waits until check passes. It fails at once if a part of the lab does, and otherwise with check's last word.
func (l *Lab) Await(ctx context.Context, check func(context.Context) error) error {
	timeout := time.After(l.Timeout)
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-l.life.Done():
			return context.Cause(l.life)
		case <-timeout:
			return fmt.Errorf("after %s: %w", l.Timeout, err)
		case <-time.After(PollInterval):
		}
	}
}

// explain words a condition for an error.
func explain(obj conditions.Getter, kind string) string {
	condition := conditions.Get(obj, kind)
	if condition == nil {
		return kind + " is not reported"
	}
	return fmt.Sprintf("%s is %s (%s) %s", kind, condition.Status, condition.Reason, condition.Message)
}
