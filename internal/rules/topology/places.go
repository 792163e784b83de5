package topology

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Place is a zone within a region. A part that is empty stands for any, or for one that is not known.
type Place = infrav1.Place

// Places are alternatives. A zone's name is unique only within its region.
type Places []Place

// Stored returns the places that a status or a record holds: as they are if they name regions, and otherwise as zones.
func Stored(places []Place, zones []string) Places {
	if len(places) > 0 {
		return places
	}
	for _, name := range zones {
		places = append(places, Place{Zone: name})
	}
	return places
}

// Store is the reverse of Stored.
func (ps Places) Store() (places []Place, zones []string) {
	if len(ps.Regions()) > 0 {
		places = ps
	}
	return places, ps.Zones()
}

// Within reports whether all of one place is certain to be in another.
func Within(inner, outer Place) bool {
	return (outer.Region == "" || outer.Region == inner.Region) && (outer.Zone == "" || outer.Zone == inner.Zone)
}

// Contain reports whether a place is within one of these.
func (ps Places) Contain(inner Place) bool {
	return slices.ContainsFunc(ps, func(outer Place) bool { return Within(inner, outer) })
}

// Intersect returns where both hold.
func (ps Places) Intersect(others Places) Places {
	var both Places
	for _, a := range ps {
		for _, b := range others {
			if met := (Place{Region: cmp.Or(a.Region, b.Region), Zone: cmp.Or(a.Zone, b.Zone)}); Within(met, b) {
				both = append(both, met)
			}
		}
	}
	return both.sorted()
}

// Named returns the places that name a zone or a region, sorted.
func (ps Places) Named() Places {
	return Places(filter(ps, func(p Place) bool { return p != Place{} })).sorted()
}

// WithoutRegions returns the places by their zones alone.
func (ps Places) WithoutRegions() Places { return Stored(nil, ps.Zones()) }

// Zones returns the zones that are named, sorted.
func (ps Places) Zones() []string { return ps.names(func(p Place) string { return p.Zone }) }

// Regions returns the regions that are named, sorted.
func (ps Places) Regions() []string { return ps.names(func(p Place) string { return p.Region }) }

func (ps Places) names(of func(Place) string) (names []string) {
	for _, p := range ps {
		if name := of(p); name != "" {
			names = append(names, name)
		}
	}
	return union(names, nil)
}

func (ps Places) sorted() Places {
	return slices.Compact(slices.SortedFunc(slices.Values(ps), func(a, b Place) int {
		return cmp.Or(cmp.Compare(a.Region, b.Region), cmp.Compare(a.Zone, b.Zone))
	}))
}

// String describes the places for a person, such as "a, b" or "nova in east".
func (ps Places) String() string {
	texts := make([]string, len(ps))
	for i, p := range ps {
		switch {
		case p.Region == "":
			texts[i] = p.Zone
		case p.Zone == "":
			texts[i] = "region " + p.Region
		default:
			texts[i] = p.Zone + " in " + p.Region
		}
	}
	return enumerate(texts, ", ")
}

// PlaceIn returns the place that a tenant's labels or topology segments name.
func PlaceIn(labels map[string]string) Place {
	return Place{Region: labels[corev1.LabelTopologyRegion], Zone: labels[corev1.LabelTopologyZone]}
}

// LabelsOf is the reverse of PlaceIn.
func LabelsOf(p Place) map[string]string {
	labels := map[string]string{corev1.LabelTopologyRegion: p.Region, corev1.LabelTopologyZone: p.Zone}
	maps.DeleteFunc(labels, func(_, value string) bool { return value == "" })
	return labels
}

// Terms returns node affinity for the places under the standard keys, with one term for each region.
func (ps Places) Terms() []corev1.NodeSelectorTerm {
	areas := make([]area, len(ps))
	for i, p := range ps {
		areas[i] = areaOf([...]label{region: {standardKeys[region], p.Region}, zone: {standardKeys[zone], p.Zone}})
	}
	return extentOf(areas).terms()
}

// AllowedTopologies returns the same as Terms, for a StorageClass.
func (ps Places) AllowedTopologies() (allowed []corev1.TopologySelectorTerm) {
	for _, term := range ps.Terms() {
		var expressions []corev1.TopologySelectorLabelRequirement
		for _, r := range term.MatchExpressions {
			expressions = append(expressions, corev1.TopologySelectorLabelRequirement{Key: r.Key, Values: r.Values})
		}
		allowed = append(allowed, corev1.TopologySelectorTerm{MatchLabelExpressions: expressions})
	}
	return allowed
}

// Places returns the extent's places, or nil if some part of it names none.
func (e Extent) Places() (places Places) {
	for _, a := range e.alternatives() {
		regions, zones := a[region].namesOrAny(), a[zone].namesOrAny()
		if !a[region].listed() && !a[zone].listed() || len(places)+len(regions)*len(zones) > maxAlternatives {
			return nil
		}
		for _, r := range regions {
			for _, z := range zones {
				places = append(places, Place{Region: r, Zone: z})
			}
		}
	}
	return places.sorted()
}
