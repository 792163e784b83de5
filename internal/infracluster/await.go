package infracluster

import (
	"context"
	"fmt"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Await calls check, and again whenever something that it read changes, until it is done, it fails or ctx ends.
func (c *Connection) Await(ctx context.Context, check func(*Access) (done bool, err error)) error {
	changed := make(chan struct{}, 1)
	r := &subscriber{wake: func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}}
	defer r.forget()
	for {
		done, err := check(&Access{Connection: c, subscriber: r, home: c.namespace})
		if p := problem.As(err); done || err != nil && (p == nil || p.Reason != infrav1.ReasonConnecting) {
			return err
		}
		select {
		case <-changed:
			r.forget()
		case <-ctx.Done():
			if err != nil {
				return fmt.Errorf("%s: %w", err.Error(), ctx.Err())
			}
			return ctx.Err()
		}
	}
}

// Wait calls check until it names nothing to wait for. A wait that outlasts the context says what it was for.
func (c *Connection) Wait(ctx context.Context, check func(*Access) (waitingFor string, err error)) error {
	var last string
	err := c.Await(ctx, func(infra *Access) (bool, error) {
		waitingFor, err := check(infra)
		if err == nil {
			last = waitingFor
		}
		return err == nil && last == "", err
	})
	if err != nil && ctx.Err() != nil && last != "" {
		return fmt.Errorf("still waiting for %s: %w", last, ctx.Err())
	}
	return err
}

// Read reads from the caches, once they are filled.
func Read[T any](ctx context.Context, c *Connection, read func(*Access) (T, error)) (value T, err error) {
	err = c.Await(ctx, func(infra *Access) (done bool, err error) {
		value, err = read(infra)
		return err == nil, err
	})
	return value, err
}
