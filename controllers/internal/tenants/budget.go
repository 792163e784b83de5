package tenants

import (
	"context"
	"encoding/json"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// memoryLimit is what the cached objects of one tenant may take. That is some 8,000 volumes with their claims.
	memoryLimit = 32 << 20
	// perObject and perEntry stand for what an object, and each label or annotation, takes beyond its text.
	perObject, perEntry = 1 << 10, 64
)

// budget counts the memory of one tenant's listings, and ends the largest when they take too much.
type budget struct {
	mu       sync.Mutex
	accounts sets.Set[*account]
}

// account is the share of one listing.
type account struct {
	budget *budget
	end    func()
	sizes  map[types.UID]int
	total  int
}

// open returns an account that counts until ctx ends, which end must bring about.
func (b *budget) open(ctx context.Context, end func()) *account {
	a := &account{budget: b, end: end, sizes: map[types.UID]int{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts = b.accounts.Union(sets.New(a))
	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.accounts.Delete(a)
	})
	return a
}

// charge counts an object that is about to be cached, and returns it.
func (a *account) charge(obj client.Object) client.Object {
	text, _ := json.Marshal(obj) // It was decoded a moment ago.
	size, b := len(text)+perObject+perEntry*(len(obj.GetLabels())+len(obj.GetAnnotations())), a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.total += size - a.sizes[obj.GetUID()]
	a.sizes[obj.GetUID()] = size

	total, largest := 0, a
	for other := range b.accounts {
		if total += other.total; other.total > largest.total {
			largest = other
		}
	}
	if total > memoryLimit {
		b.accounts.Delete(largest)
		largest.end()
	}
	return obj
}

func (a *account) refund(obj client.Object) {
	uid := obj.GetUID()
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.total -= a.sizes[uid]
	delete(a.sizes, uid)
}
