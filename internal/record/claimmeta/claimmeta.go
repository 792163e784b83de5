// Package claimmeta decides which of a claim's labels and annotations follow its volume into another cluster, so that the
// restored claim still belongs to its application.
package claimmeta

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MaxSize bounds captured metadata, in bytes of JSON. A tenant may put 256 KiB on a claim.
const MaxSize = 16 << 10

// Metadata is the portable part of a claim's metadata.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
	// Omitted counts the entries that did not fit into MaxSize.
	Omitted int `json:"omitted,omitempty"`
}

type entry struct {
	into       *map[string]string
	key, value string
	rank, size int
}

// Capture returns whatever any policy may restore. If that is too much, the marks of deployment tools go first, then
// labels, then the smallest annotations.
func Capture(claim metav1.Object) Metadata {
	var m Metadata
	entries := slices.Concat(portable(claim.GetLabels(), &m.Labels, 1), portable(claim.GetAnnotations(), &m.Annotations, 2))
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Or(a.rank-b.rank, a.size-b.size, cmp.Compare(a.key, b.key)) })
	room := MaxSize - len(`{"labels":{},"annotations":{},"omitted":1000000}`)
	for _, e := range entries {
		if e.size > room {
			m.Omitted++
			continue
		}
		if *e.into == nil {
			*e.into = map[string]string{}
		}
		(*e.into)[e.key] = e.value
		room -= e.size
	}
	return m
}

func portable(from map[string]string, into *map[string]string, rank int) []entry {
	var entries []entry
	for key, value := range from {
		if local.Has(key) {
			continue
		}
		encoded, _ := json.Marshal([]string{key, value}) // Strings always encode.
		e := entry{into: into, key: key, value: value, rank: rank, size: len(encoded)}
		if marksOwner(key, value) || protection.Has(key) {
			e.rank = 0
		}
		entries = append(entries, e)
	}
	return entries
}

// Rules say what a restored claim gets. The zero value carries everything portable.
type Rules struct {
	// Minimal carries only the labels and Open Cluster Management's annotations.
	Minimal bool
	// Keep adds annotations to those that Minimal carries.
	Keep Keys
	// Drop adds to the keys that are never carried. It outranks Keep.
	Drop Keys
	// Ownership adds to the keys that a renamed claim loses.
	Ownership Keys
}

// Validate refuses a malformed key.
func (r Rules) Validate() error {
	return errors.Join(r.Keep.Validate(), r.Drop.Validate(), r.Ownership.Validate())
}

// Restored is the metadata of a restored claim. Its maps are its own, and never nil.
type Restored struct {
	Labels, Annotations map[string]string
	// Disowned are the keys that were left out because of a rename, sorted. The user should be told.
	Disowned []string
}

// Restore applies the rules. A claim with another name or namespace loses the marks of its application, which does not
// declare it and so would prune it.
func (r Rules) Restore(m Metadata, renamed bool) Restored {
	var disowned []string
	carry := func(from map[string]string, wanted func(key string) bool) map[string]string {
		carried := map[string]string{}
		maps.Copy(carried, from)
		maps.DeleteFunc(carried, func(key, value string) bool {
			if local.Has(key) || r.Drop.Has(key) || !wanted(key) {
				return true
			}
			lost := renamed && (marksOwner(key, value) || r.Ownership.Has(key))
			if lost {
				disowned = append(disowned, key)
			}
			return lost
		})
		return carried
	}
	labels := carry(m.Labels, func(string) bool { return true })
	annotations := carry(m.Annotations, func(key string) bool { return !r.Minimal || Keys{ocmKeys}.Has(key) || r.Keep.Has(key) })
	slices.Sort(disowned)
	return Restored{Labels: labels, Annotations: annotations, Disowned: slices.Compact(disowned)}
}
