// Package keyed has a lock per key whose wait obeys a context.
package keyed

import (
	"context"
	"fmt"
	"sync"
)

// Locks serialises work by key, such as a volume or a VM. The zero value is ready, and a free key takes no memory.
type Locks struct {
	// held has a channel for each locked key, which is closed on release.
	held sync.Map
}

// Lock waits for the key. If the context ends first it says so, and wraps the context's error.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	ours := make(chan struct{})
	for {
		released, taken := l.held.LoadOrStore(key, ours)
		if !taken {
			return sync.OnceFunc(func() {
				l.held.Delete(key)
				close(ours)
			}), nil
		}
		select {
		case <-released.(chan struct{}):
		case <-ctx.Done():
			return nil, fmt.Errorf("another operation on %s is still in progress: %w", key, ctx.Err())
		}
	}
}
