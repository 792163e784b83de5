package topology

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/capi-berth/berth/internal/rules/backend"
)

// Scope is the hosts that a class or a volume admits. Machines and tenant classes both rest on it.
type Scope struct {
	// Extent is where those hosts are. It holds no more than is certain.
	Extent
	// Named is what the zone and region keys alone say, which holds for hosts that are yet to come as well.
	Named Extent
	// OtherKeys are the remaining keys. Only the hosts can tell where they lead.
	OtherKeys []string

	hosts     Hosts
	selectors []*corev1.NodeSelector
	matchers  []*nodeaffinity.LazyErrorNodeSelector
	// admitted is a subset of the hosts.
	admitted []*corev1.Node
	// likely is Named with a parameter's zone that nothing bears out or contradicts.
	likely Extent
}

// Volume returns the hosts that a volume can be attached to, by its node affinity.
func (h Hosts) Volume(volume *corev1.PersistentVolume) Scope {
	if volume.Spec.NodeAffinity == nil {
		return h.scope()
	}
	return h.scope(volume.Spec.NodeAffinity.Required)
}

// Class returns the hosts for which a class makes volumes, by its allowedTopologies and its parameters.
func (h Hosts) Class(class *storagev1.StorageClass) Scope {
	traits, allowed := backend.Of(class), allowedTopologies(class)
	s := h.scope(allowed, h.pools(traits.Pools, traits.KeyPrefix, allowed))
	if traits.StorageZone == "" {
		return s
	}
	// The storage's own zone counts only if it is one that the hosts have too.
	zones := s.Zones()
	if zones == nil {
		zones = h.extentOf(s.admitted).Places().Zones()
	}
	own := h.pools([]backend.Pool{{backend.Zone: {traits.StorageZone}}}, traits.KeyPrefix, allowed)
	if slices.Contains(zones, traits.StorageZone) {
		return h.scope(append(s.selectors, own)...)
	}
	if len(zones) == 0 && !h.Known() {
		s.likely = s.Named.Intersect(h.Keys.selector(own))
	}
	return s
}

func (h Hosts) scope(selectors ...*corev1.NodeSelector) Scope {
	s := Scope{hosts: h, selectors: filter(selectors, func(selector *corev1.NodeSelector) bool { return selector != nil })}
	for _, selector := range s.selectors {
		s.matchers = append(s.matchers, nodeaffinity.NewLazyErrorNodeSelector(selector))
		s.Named = s.Named.narrowed(h.Keys.selector(selector))
		s.OtherKeys = union(s.OtherKeys, filter(keysOf(selector), func(key string) bool { return !h.Keys.Knows(key) }))
	}
	h.heed(s.OtherKeys...)
	s.Extent, s.likely, s.admitted = s.Named, s.Named, filter(h.Nodes, s.Admits)
	if len(s.OtherKeys) > 0 && len(s.admitted) > 0 {
		s.Extent = s.Named.narrowed(h.extentOf(s.admitted))
	}
	return s
}

// Admits reports whether the scheduler would let a pod with such a volume run on a host.
func (s Scope) Admits(node *corev1.Node) bool {
	return !slices.ContainsFunc(s.matchers, func(matcher *nodeaffinity.LazyErrorNodeSelector) bool {
		matches, _ := matcher.Match(node) // A malformed term admits nothing.
		return !matches
	})
}

// Admitted returns the known hosts that the scope admits.
func (s Scope) Admitted() []*corev1.Node { return s.admitted }

// Unlimited reports whether the scope admits any host, known or not.
func (s Scope) Unlimited() bool { return len(s.selectors) == 0 }

// String describes the scope for a person.
func (s Scope) String() string {
	keys := enumerate(s.OtherKeys, " and ")
	switch {
	case keys == "":
		return s.Extent.String()
	case !s.hosts.Known():
		return s.Extent.String() + ", on hosts with " + keys + ", which are not known"
	case len(s.admitted) == 0:
		return s.Extent.String() + ", but no host has its values of " + keys
	}
	return s.Extent.String() + ", by the hosts' " + keys
}

// allowedTopologies returns nil for a class that has none.
func allowedTopologies(class *storagev1.StorageClass) *corev1.NodeSelector {
	var terms []corev1.NodeSelectorTerm
	for _, allowed := range class.AllowedTopologies {
		var term corev1.NodeSelectorTerm
		for _, expression := range allowed.MatchLabelExpressions {
			term.MatchExpressions = append(term.MatchExpressions, in(expression.Key, expression.Values...))
		}
		if !matchesNothing(term) {
			terms = append(terms, term)
		}
	}
	if terms == nil {
		return nil
	}
	return &corev1.NodeSelector{NodeSelectorTerms: terms}
}

// pools returns the hosts that have a pool, or nil for all. A pool names labels without their domains.
func (h Hosts) pools(pools []backend.Pool, prefix string, allowed *corev1.NodeSelector) *corev1.NodeSelector {
	if len(pools) == 0 {
		return nil
	}
	var standIns [len(levels)]string
	for _, l := range levels {
		own := filter(keysOf(allowed), func(key string) bool { found, ok := h.Keys.level(key); return ok && found == l })
		standIns[l] = cmp.Or(sole(own), h.key(l))
	}
	keys := map[string]string{}
	selector := &corev1.NodeSelector{}
	for _, pool := range pools {
		var term corev1.NodeSelectorTerm
		for _, name := range slices.Sorted(maps.Keys(pool)) {
			if keys[name] == "" {
				keys[name] = h.poolKey(prefix, name, standIns)
			}
			term.MatchExpressions = append(term.MatchExpressions, in(keys[name], pool[name]...))
		}
		if matchesNothing(term) {
			return nil
		}
		selector.NodeSelectorTerms = append(selector.NodeSelectorTerms, term)
	}
	return selector
}

// poolKey prefers the driver's own key, which is what the driver goes by, if the hosts have it.
func (h Hosts) poolKey(prefix, name string, standIns [len(levels)]string) string {
	own := prefix + "/" + name
	h.heed(own)
	if !slices.ContainsFunc(h.Nodes, func(node *corev1.Node) bool { return node.Labels[own] != "" }) {
		for _, l := range levels {
			if name == l.String() {
				return standIns[l]
			}
		}
	}
	return own
}

func keysOf(selector *corev1.NodeSelector) (keys []string) {
	if selector == nil {
		return nil
	}
	for _, term := range selector.NodeSelectorTerms {
		for _, r := range slices.Concat(term.MatchExpressions, term.MatchFields) {
			keys = append(keys, r.Key)
		}
	}
	return union(keys, nil)
}
