// Package topology decides the region and zone of a machine from its disks, its failure domain and its template.
//
// It takes every zone key for a name of the same thing: a host that is in zone a under a vendor's key is in zone a under
// the standard key, if it has both. The same goes for regions.
package topology

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Keys tells which host labels name a zone or a region. The zero value knows the standard keys, the beta keys, and
// vendors' keys that end in /zone or /region.
type Keys struct {
	// Zone and Region are the operator's extra keys.
	Zone, Region []string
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

// named returns the keys of a level that are known by name rather than by their ending, the most trusted first.
func (k Keys) named(l level) []string {
	extra := [...][]string{region: k.Region, zone: k.Zone}
	return append([]string{standardKeys[l], betaKeys[l]}, extra[l]...)
}

// level returns what a key names. The operator's word goes before a key's ending.
func (k Keys) level(key string) (level, bool) {
	for _, l := range levels {
		if slices.Contains(k.named(l), key) {
			return l, true
		}
	}
	for _, l := range levels {
		if strings.HasSuffix(key, "/"+l.String()) {
			return l, true
		}
	}
	return 0, false
}

// Knows reports whether a key names a zone or a region.
func (k Keys) Knows(key string) bool {
	_, ok := k.level(key)
	return ok
}

// Host returns the region and zone in a host's labels, each empty if unknown. The standard key goes first, then the beta
// key, then the operator's, then vendors' keys if they agree.
func (k Keys) Host(labels map[string]string) (regionName, zoneName string) {
	return k.hostValue(labels, region), k.hostValue(labels, zone)
}

func (k Keys) hostValue(labels map[string]string, l level) string {
	for _, key := range k.named(l) {
		if labels[key] != "" {
			return labels[key]
		}
	}
	found := map[string]bool{}
	for key, value := range labels {
		if keyLevel, ok := k.level(key); ok && keyLevel == l && value != "" {
			found[value] = true
		}
	}
	return sole(slices.Collect(maps.Keys(found)))
}

func sole(values []string) string {
	if len(values) != 1 {
		return ""
	}
	return values[0]
}

// NamesHost reports whether each value of a label key stands for one host.
func NamesHost(key string) bool {
	return slices.Contains([]string{"hostname", "node", "nodename", "nodeid"}, key[strings.LastIndex(key, "/")+1:])
}
