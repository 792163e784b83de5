package topology

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// span is a set of regions, or of zones. The zero value holds them all. A span never changes once it is made.
type span struct {
	// names are the members, sorted. They are nil when nothing lists them, and empty when there is none.
	names []string
	// keys are the host labels under which the names are required, sorted.
	keys []string
	// filters are the requirements that rule members out without listing any, such as NotIn.
	filters []labels.Requirement
}

func spanOf(r labels.Requirement) span {
	switch r.Operator() {
	case selection.In:
		return span{names: union(r.ValuesUnsorted(), nil), keys: []string{r.Key()}}
	case selection.Exists:
		return span{}
	default:
		return span{filters: []labels.Requirement{r}}
	}
}

func (s span) empty() bool { return s.names != nil && len(s.names) == 0 }

func (s span) everything() bool { return s.names == nil && len(s.filters) == 0 }

// listed reports whether every member has a name that could be a label. Some drivers give zoneless hosts the zone "".
func (s span) listed() bool { return s.names != nil && !slices.Contains(s.names, "") }

// namesOrAny returns "" for members that cannot be listed.
func (s span) namesOrAny() []string {
	if !s.listed() {
		return []string{""}
	}
	return s.names
}

func (s span) intersect(other span) span {
	if s.names == nil {
		s, other = other, s
	}
	both := span{keys: union(s.keys, other.keys), filters: slices.Concat(s.filters, other.filters)}
	if s.names == nil {
		return both
	}
	names := []string{}
	for _, name := range s.names {
		if _, found := slices.BinarySearch(other.names, name); (found || other.names == nil) && both.passes(name) {
			names = append(names, name)
		}
	}
	// The other filters have done their work, but a later span may yet require a key that must be absent.
	both.filters = slices.DeleteFunc(both.filters, func(r labels.Requirement) bool { return r.Operator() != selection.DoesNotExist })
	both.names = names
	return both
}

func (s span) passes(name string) bool {
	for _, filter := range s.filters {
		// A host may lack one key and still be in the zone under another.
		if filter.Operator() == selection.DoesNotExist && !slices.Contains(s.keys, filter.Key()) {
			continue
		}
		if !filter.Matches(labels.Set{filter.Key(): name}) {
			return false
		}
	}
	return true
}

// id is equal for equal spans, and sorts them.
func (s span) id() string {
	filters := make([]string, len(s.filters))
	for i := range s.filters {
		filters[i] = s.filters[i].String()
	}
	names := "*"
	if s.names != nil {
		names = strings.Join(s.names, ",")
	}
	return names + " " + strings.Join(s.keys, ",") + " " + strings.Join(union(filters, nil), ";")
}

// union returns the members of both lists, sorted and distinct.
func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
