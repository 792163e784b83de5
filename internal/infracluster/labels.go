package infracluster

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capi-berth/berth/internal/rules/topology"
)

// maxKeys bounds the memory for keys, which teams can write. Beyond it every label counts.
const maxKeys = 4096

// hostLabels tells the labels of hosts that some decision rests on from the many that other software keeps there, each change
// of which would wake every machine.
type hostLabels struct {
	mu sync.Mutex
	// passedOver are the keys that have changed without waking anybody.
	heeded, passedOver sets.Set[string]
}

func newHostLabels() *hostLabels {
	return &hostLabels{heeded: sets.New[string](), passedOver: sets.New[string]()}
}

func (l *hostLabels) full() bool { return l.heeded.Len()+l.passedOver.Len() > maxKeys }

// differ reports whether a change of labels is news to anybody.
func (l *hostLabels) differ(before, after map[string]string) bool {
	changed := slices.DeleteFunc(sets.KeySet(before).Union(sets.KeySet(after)).UnsortedList(), func(key string) bool {
		was, had := before[key]
		is, has := after[key]
		return was == is && had == has
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(changed, func(key string) bool { return l.full() || l.heeded.Has(key) || topology.AlwaysHeeds(key) }) {
		return true
	}
	l.passedOver.Insert(changed...)
	return false
}

// heed reports whether a change of one of the keys was passed over, perhaps after a reader had taken its copy of the hosts.
func (l *hostLabels) heed(keys []string) (missed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if l.passedOver.Has(key) || !l.full() {
			missed = missed || l.passedOver.Has(key)
			l.passedOver.Delete(key)
			l.heeded.Insert(key)
		}
	}
	return missed
}

// HeedHostLabels makes a change of these labels wake the readers of hosts, as those of topology.AlwaysHeeds do.
func (i *Access) HeedHostLabels(keys ...string) {
	if hosts := i.cacheOf(i.Hosts().kind); hosts.labels.heed(keys) {
		hosts.subscribers.wakeAll()
	}
}
