package cloudprovider

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reader is somebody to wake when what they read changes.
type reader struct {
	// wake must not block.
	wake func()

	mu     sync.Mutex
	joined []*readers
}

// forget ends every subscription of the reader.
func (r *reader) forget() {
	r.mu.Lock()
	joined := r.joined
	r.joined = nil
	r.mu.Unlock()
	for _, rs := range joined {
		rs.remove(r)
	}
}

func (r *reader) join(rs *readers) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.joined, rs) {
		r.joined = append(r.joined, rs)
	}
}

// readers holds who read what from one mirror. Names are indexed both ways, so that an event costs the same among a
// thousand machines as among ten.
type readers struct {
	mu        sync.Mutex
	byName    map[string]sets.Set[*reader]
	names     map[*reader][]string
	selectors map[*reader][]labels.Selector
}

func (rs *readers) addName(r *reader, name string) {
	r.join(rs)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.byName == nil {
		rs.byName, rs.names = map[string]sets.Set[*reader]{}, map[*reader][]string{}
	}
	if rs.byName[name] == nil {
		rs.byName[name] = sets.New[*reader]()
	}
	if !rs.byName[name].Has(r) {
		rs.byName[name].Insert(r)
		rs.names[r] = append(rs.names[r], name)
	}
}

func (rs *readers) addSelector(r *reader, selector labels.Selector) {
	r.join(rs)
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.selectors == nil {
		rs.selectors = map[*reader][]labels.Selector{}
	}
	rs.selectors[r] = append(rs.selectors[r], selector)
}

func (rs *readers) remove(r *reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, name := range rs.names[r] {
		if rs.byName[name].Delete(r).Len() == 0 {
			delete(rs.byName, name)
		}
	}
	delete(rs.names, r)
	delete(rs.selectors, r)
}

func (rs *readers) wakeFor(obj client.Object) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.byName[obj.GetName()] {
		r.wake()
	}
	for r, selectors := range rs.selectors {
		for _, selector := range selectors {
			if selector.Matches(labels.Set(obj.GetLabels())) {
				r.wake()
				break
			}
		}
	}
}

func (rs *readers) wakeAll() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.names {
		r.wake()
	}
	for r := range rs.selectors {
		r.wake()
	}
}
