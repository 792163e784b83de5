package machine

import (
	"slices"

	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// rememberedWrites only bounds the entries of objects that vanish right after a write.
const rememberedWrites = 4096

// writes knows the versions that this reconciler has replaced. A pass over such a copy could only repeat a write or lose a
// conflict, and the event of the newer version is on its way.
type writes struct{ replaced *lru.Cache }

func newWrites() writes { return writes{lru.New(rememberedWrites)} }

func (w writes) note(obj client.Object, versions ...string) {
	if len(versions) > 0 {
		w.replaced.Add(obj.GetUID(), versions)
	}
}

func (w writes) outdate(cached client.Object) bool {
	versions, found := w.replaced.Get(cached.GetUID())
	if found && slices.Contains(versions.([]string), cached.GetResourceVersion()) {
		return true
	}
	w.replaced.Remove(cached.GetUID())
	return false
}
