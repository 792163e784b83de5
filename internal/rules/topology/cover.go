package topology

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Grain is how finely Cover tells places apart.
type Grain int

// The grains, from the finest.
const (
	// ByZone is for volumes that stay in one zone.
	ByZone Grain = iota
	// ByRegion takes a region as one where a scope admits all of it.
	ByRegion
)

// Cover returns the places in which the scope admits every host, and those in which it admits only some. They name regions
// unless the hosts are known to be in one, as a worker that is placed by its zone alone then has no region label.
func (s Scope) Cover(grain Grain) (whole, partial Places) {
	if !s.hosts.Known() {
		return s.likely.Places(), nil
	}
	all, admitted := countByPlace(s.hosts, s.hosts.Nodes), countByPlace(s.hosts, s.admitted)
	regional := s.hosts.SeveralRegions()
	for _, p := range s.hosts.places {
		inRegion := Place{Region: p.Region}
		switch {
		case admitted[p] == 0:
			continue
		case !regional:
			p.Region = ""
		case grain == ByRegion && p.Region != "" && s.Named.Zones() == nil && admitted[inRegion] == all[inRegion]:
			p = inRegion
		}
		switch {
		case admitted[p] < all[p] && slices.ContainsFunc(s.admitted, func(node *corev1.Node) bool { return s.hosts.Place(node).Zone == p.Zone }):
			partial = append(partial, p)
		case admitted[p] == all[p] && p != Place{} && (grain != ByZone || p.Zone != ""):
			whole = append(whole, p)
		}
	}
	// A zone that the scope names may get its hosts later.
	for _, p := range s.Named.Places() {
		if len(s.OtherKeys) == 0 && p.Zone != "" && all[Place{Zone: p.Zone}] == 0 {
			if !regional && all[Place{Region: p.Region}] > 0 {
				p.Region = ""
			}
			whole = append(whole, p)
		}
	}
	return whole.sorted(), partial.sorted()
}

// countByPlace counts a host towards each place that it is within.
func countByPlace(hosts Hosts, nodes []*corev1.Node) map[Place]int {
	count := map[Place]int{}
	for _, node := range nodes {
		p := hosts.Place(node)
		for around := range sets.New(p, Place{Region: p.Region}, Place{Zone: p.Zone}, Place{}) {
			count[around]++
		}
	}
	return count
}

// Workers are the hosts that a tenant's workers may run on, by the place that the workers' labels name.
type Workers map[Place]sets.Set[*corev1.Node]

// Add notes a worker.
func (w Workers) Add(labelled Place, hosts []*corev1.Node) {
	if w[labelled] == nil {
		w[labelled] = sets.New[*corev1.Node]()
	}
	w[labelled].Insert(hosts...)
}

// HeldTo reports whether a place has workers, and the scope admits every host that they may run on.
func (w Workers) HeldTo(s Scope, place Place) bool {
	admitted, some := sets.New(s.admitted...), false
	for labelled, hosts := range w {
		if Within(labelled, place) {
			if !admitted.IsSuperset(hosts) {
				return false
			}
			some = some || hosts.Len() > 0
		}
	}
	return some
}
