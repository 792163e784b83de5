package report

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
)

// rememberedWrites only bounds the entries of objects that vanish right after a write.
const rememberedWrites = 4096

// Writes knows the versions that one reconciler has replaced. A pass over such a copy could only repeat a write or lose a
// conflict, and the event of the newer version is on its way.
type Writes struct{ replaced *lru.Cache }

func newWrites() *Writes { return &Writes{lru.New(rememberedWrites)} }

// Note records a write that turned before into after.
func (w *Writes) Note(before, after metav1.Object) {
	if before.GetResourceVersion() != after.GetResourceVersion() {
		w.replaced.Add(before.GetUID(), append(w.versions(before), before.GetResourceVersion()))
	}
}

// Outdated is true of a copy from a cache that has yet to show a noted write.
func (w *Writes) Outdated(cached metav1.Object) bool {
	if slices.Contains(w.versions(cached), cached.GetResourceVersion()) {
		return true
	}
	w.forget(cached)
	return false
}

func (w *Writes) forget(obj metav1.Object) { w.replaced.Remove(obj.GetUID()) }

func (w *Writes) versions(obj metav1.Object) []string {
	noted, _ := w.replaced.Get(obj.GetUID())
	versions, _ := noted.([]string)
	return versions
}
