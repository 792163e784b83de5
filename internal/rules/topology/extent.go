package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Extent is where something can be, as far as regions and zones go. Other keys, such as a rack or a hostname, do not
// narrow it. The zero value is everywhere.
type Extent struct {
	// areas are alternatives, so that {r1, a} or {r2, b} does not admit {r1, b}. They are sorted and distinct.
	areas []area
	// bounded tells nowhere from everywhere when there are no areas.
	bounded bool
}

// area is a set of zones within a set of regions.
type area [len(levels)]span

func (a area) empty() bool { return a[region].empty() || a[zone].empty() }

func (a area) id() string { return a[region].id() + "|" + a[zone].id() }

func extentOf(areas []area) Extent {
	distinct := map[string]area{}
	for _, a := range areas {
		if !a.empty() {
			distinct[a.id()] = a
		}
	}
	e := Extent{bounded: true}
	for _, id := range slices.Sorted(maps.Keys(distinct)) {
		e.areas = append(e.areas, distinct[id])
	}
	return e
}

func (k Keys) selector(selector *corev1.NodeSelector) Extent {
	if selector == nil {
		return Extent{}
	}
	var areas []area
	for _, term := range selector.NodeSelectorTerms {
		if !matchesNothing(term) {
			areas = append(areas, k.area(term.MatchExpressions))
		}
	}
	return extentOf(areas)
}

// matchesNothing reports whether a term is empty, which to Kubernetes means no host rather than every host.
func matchesNothing(term corev1.NodeSelectorTerm) bool {
	return len(term.MatchExpressions) == 0 && len(term.MatchFields) == 0
}

var operators = map[corev1.NodeSelectorOperator]selection.Operator{
	corev1.NodeSelectorOpIn:           selection.In,
	corev1.NodeSelectorOpNotIn:        selection.NotIn,
	corev1.NodeSelectorOpExists:       selection.Exists,
	corev1.NodeSelectorOpDoesNotExist: selection.DoesNotExist,
	corev1.NodeSelectorOpGt:           selection.GreaterThan,
	corev1.NodeSelectorOpLt:           selection.LessThan,
}

// area returns where all the requirements hold. As in the scheduler, a malformed one holds nowhere.
func (k Keys) area(requirements []corev1.NodeSelectorRequirement) area {
	var a area
	for _, r := range requirements {
		l, ok := k.level(r.Key)
		if !ok {
			continue
		}
		parsed, err := labels.NewRequirement(r.Key, operators[r.Operator], r.Values)
		if err != nil {
			return area{zone: {names: []string{}}}
		}
		a[l] = a[l].intersect(spanOf(*parsed))
	}
	return a
}

func in(key string, values ...string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}
}

func (e Extent) alternatives() []area {
	if !e.bounded {
		return []area{{}}
	}
	return e.areas
}

// Intersect returns where both extents hold.
func (e Extent) Intersect(other Extent) Extent {
	var areas []area
	for _, a := range e.alternatives() {
		for _, b := range other.alternatives() {
			areas = append(areas, area{region: a[region].intersect(b[region]), zone: a[zone].intersect(b[zone])})
		}
	}
	return extentOf(areas)
}

// narrowed is Intersect, but leaves the extent as it is where that would be too much work. Too wide an extent promises less.
func (e Extent) narrowed(other Extent) Extent {
	if e.bounded && len(e.areas)*len(other.alternatives()) > maxAlternatives {
		return e
	}
	return e.Intersect(other)
}

// Empty reports whether the extent is nowhere: its terms contradict themselves, or hold values that no label can have.
func (e Extent) Empty() bool { return len(e.alternatives()) == 0 }

// Zones returns the zones, sorted. The result is nil if they cannot be listed, and empty if the extent is.
func (e Extent) Zones() []string { return e.names(zone) }

// Regions returns the regions, sorted. The result is nil if they cannot be listed, and empty if the extent is.
func (e Extent) Regions() []string { return e.names(region) }

// Zone returns the zone if there is exactly one.
func (e Extent) Zone() string { return sole(e.Zones()) }

// Region returns the region if there is exactly one.
func (e Extent) Region() string { return sole(e.Regions()) }

func (e Extent) names(l level) []string {
	names := []string{}
	for _, a := range e.alternatives() {
		if !a[l].listed() {
			return nil
		}
		names = append(names, a[l].names...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// String describes the extent for a person, such as "zones a, b in region r".
func (e Extent) String() string {
	if e.Empty() {
		return "no zone"
	}
	zones := "any zone"
	if e.Zones() != nil {
		zones = phrase(zone, e.Zones())
	} else if e.excludesZones() {
		zones = "some zones only"
	}
	if e.Regions() != nil {
		return zones + " in " + phrase(region, e.Regions())
	}
	return zones
}

// excludesZones reports whether every alternative rules some zone out.
func (e Extent) excludesZones() bool {
	return !slices.ContainsFunc(e.alternatives(), func(a area) bool { return a[zone].everything() })
}

func (e Extent) everywhere() bool {
	return slices.ContainsFunc(e.alternatives(), func(a area) bool { return a[region].everything() && a[zone].everything() })
}

// each returns the extent with a change made to every alternative.
func (e Extent) each(change func(*area)) Extent {
	areas := slices.Clone(e.alternatives())
	for i := range areas {
		change(&areas[i])
	}
	return extentOf(areas)
}

func sole(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}

func phrase(l level, names []string) string {
	if len(names) == 1 {
		return l.String() + " " + names[0]
	}
	return l.String() + "s " + enumerate(names, ", ")
}

// enumerate cuts a long list short, as the text ends up in conditions and annotations, whose size is limited.
func enumerate(items []string, separator string) string {
	const most = 16
	if len(items) > most {
		return fmt.Sprintf("%s%sand %d more", strings.Join(items[:most], separator), separator, len(items)-most)
	}
	return strings.Join(items, separator)
}
