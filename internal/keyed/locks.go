// Package keyed has a lock per key whose wait obeys a context.
package keyed

import (
	"context"
	"fmt"
	"sync"
)

// Locks serialises work by key, such as a volume or a VM. The zero value is ready, and a free key takes no memory.
type Locks struct {
	mu sync.Mutex
	// held has a channel for each locked key, which is closed on release.
	held map[string]chan struct{}
}

// Lock waits for the key. If the context ends first it says so, and wraps the context's error.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		released, acquired := l.acquire(key)
		if acquired {
			return sync.OnceFunc(func() { l.release(key) }), nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, fmt.Errorf("another operation on %s is still in progress: %w", key, ctx.Err())
		}
	}
}

func (l *Locks) acquire(key string) (released <-chan struct{}, acquired bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if released, held := l.held[key]; held {
		return released, false
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	l.held[key] = make(chan struct{})
	return nil, true
}

func (l *Locks) release(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.held[key])
	delete(l.held, key)
}
