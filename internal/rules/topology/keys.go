// Package topology works out which hosts a class or a volume admits, and from that the region and zone of a machine.
package topology

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Keys tells which host labels name a zone or a region. The zero value knows the standard keys, the beta keys, and those
// that follow the CSI drivers' convention, such as topology.gke.io/zone.
type Keys struct {
	// Zone and Region are the operator's extra keys.
	Zone, Region []string
	// contradicted are the keys under which some host has another name than its zone's or region's.
	contradicted sets.Set[string]
}

// level is region or zone.
type level int

const (
	region level = iota
	zone
)

var (
	levels       = [...]level{region, zone}
	standardKeys = [...]string{region: corev1.LabelTopologyRegion, zone: corev1.LabelTopologyZone}
	betaKeys     = [...]string{region: corev1.LabelFailureDomainBetaRegion, zone: corev1.LabelFailureDomainBetaZone}
)

func (l level) String() string { return [...]string{region: "region", zone: "zone"}[l] }

func (k Keys) extra(l level) []string { return [...][]string{region: k.Region, zone: k.Zone}[l] }

// named returns the keys of a level that are known by name rather than by their form, the most trusted first.
func (k Keys) named(l level) []string {
	return slices.DeleteFunc(append([]string{standardKeys[l], betaKeys[l]}, k.extra(l)...), k.contradicted.Has)
}

// level returns what a key names. The operator's word goes before a key's form.
func (k Keys) level(key string) (level, bool) {
	for _, l := range levels {
		if key == standardKeys[l] || key == betaKeys[l] || slices.Contains(k.extra(l), key) {
			return l, !k.contradicted.Has(key)
		}
	}
	// An ending alone is not enough: csi.hpe.com/zone marks the hosts that have some adapter.
	if domain, name, _ := strings.Cut(key, "/"); strings.HasPrefix(domain, "topology.") {
		for _, l := range levels {
			if strings.TrimPrefix(name, "k8s-") == l.String() { // vSphere's have this prefix.
				return l, !k.contradicted.Has(key)
			}
		}
	}
	return 0, false
}

// Knows reports whether a key names a zone or a region.
func (k Keys) Knows(key string) bool {
	_, ok := k.level(key)
	return ok
}

// label is a key with its value.
type label struct{ key, value string }

// locate returns the labels that tell a host's region and zone. The standard key goes first, then the beta key, then the
// operator's, then drivers' keys if they agree.
func (k Keys) locate(labels map[string]string) (found [len(levels)]label) {
	var disputed [len(levels)]bool
	for key, value := range labels {
		if l, ok := k.level(key); ok && value != "" {
			disputed[l] = disputed[l] || found[l].value != "" && found[l].value != value
			if found[l].key == "" || key < found[l].key {
				found[l] = label{key, value}
			}
		}
	}
	for _, l := range levels {
		named := k.named(l)
		if i := slices.IndexFunc(named, func(key string) bool { return labels[key] != "" }); i >= 0 {
			found[l] = label{named[i], labels[named[i]]}
		} else if disputed[l] {
			found[l] = label{}
		}
	}
	return found
}

// borneOutBy returns the keys without those that some host contradicts.
func (k Keys) borneOutBy(nodes []*corev1.Node) Keys {
	contradicted := sets.New[string]()
	for _, node := range nodes {
		found := k.locate(node.Labels)
		for key, value := range node.Labels {
			if l, ok := k.level(key); ok && value != "" && value != found[l].value {
				contradicted.Insert(key)
			}
		}
	}
	k.contradicted = contradicted
	return k
}

// NamesHost reports whether each value of a label key stands for one host.
func NamesHost(key string) bool {
	return slices.Contains([]string{"hostname", "node", "nodename", "nodeid"}, key[strings.LastIndex(key, "/")+1:])
}
