package infracluster

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// subscriber is somebody to wake when what they read changes.
type subscriber struct {
	// wake must not block.
	wake func()
	// absorbs, if set, is true of an update that needs no waking.
	absorbs func(before, after client.Object) bool

	mu     sync.Mutex
	joined []*subscribers
}

// forget ends every subscription of the subscriber.
func (r *subscriber) forget() {
	r.mu.Lock()
	joined := r.joined
	r.joined = nil
	r.mu.Unlock()
	for _, rs := range joined {
		rs.remove(r)
	}
}

func (r *subscriber) join(rs *subscribers) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.joined, rs) {
		r.joined = append(r.joined, rs)
	}
}

// subscribers holds who read what from one cache. Names are indexed both ways, so that an event costs the same among a
// thousand machines as among ten. Most names have one or two readers, for which a set would take ten times the memory.
type subscribers struct {
	mu        sync.Mutex
	byName    map[string][]*subscriber
	names     map[*subscriber][]string
	selectors map[*subscriber][]labels.Selector
}

func (rs *subscribers) addName(r *subscriber, name string) {
	r.join(rs)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byName == nil {
		rs.byName, rs.names = map[string][]*subscriber{}, map[*subscriber][]string{}
	}
	if !slices.Contains(rs.byName[name], r) {
		rs.byName[name], rs.names[r] = append(rs.byName[name], r), append(rs.names[r], name)
	}
}

func (rs *subscribers) addSelector(r *subscriber, selector labels.Selector) {
	r.join(rs)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.selectors == nil {
		rs.selectors = map[*subscriber][]labels.Selector{}
	}
	rs.selectors[r] = append(rs.selectors[r], selector)
}

func (rs *subscribers) remove(r *subscriber) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, name := range rs.names[r] {
		if rs.byName[name] = slices.DeleteFunc(rs.byName[name], func(other *subscriber) bool { return other == r }); len(rs.byName[name]) == 0 {
			delete(rs.byName, name)
		}
	}
	delete(rs.names, r)
	delete(rs.selectors, r)
}

// wakeFor tells of an update, or without before of an object that has come or gone.
func (rs *subscribers) wakeFor(before, obj client.Object) {
	tell := func(r *subscriber) {
		if before == nil || r.absorbs == nil || !r.absorbs(before, obj) {
			r.wake()
		}
	}
	matches := func(selector labels.Selector) bool {
		return selector.Matches(labels.Set(obj.GetLabels())) || before != nil && selector.Matches(labels.Set(before.GetLabels()))
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.byName[obj.GetName()] {
		tell(r)
	}
	for r, selectors := range rs.selectors {
		if slices.ContainsFunc(selectors, matches) {
			tell(r)
		}
	}
}

func (rs *subscribers) wakeAll() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.names {
		r.wake()
	}
	for r := range rs.selectors {
		r.wake()
	}
}
