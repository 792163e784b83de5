package mobility

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/capi-berth/berth/internal/rules/topology"
)

// Confined returns the hot-plugged disks that reach less far than the VM. The scheduler does not see them, so it may
// choose a host that they cannot follow to.
func (i Instance) Confined() []Disk {
	allowed := sync.OnceValue(func() []*corev1.Node { return i.otherHosts(i.bootDisks()) })
	return filter(i.Disks, func(d Disk) bool {
		switch {
		case !d.Hotplugged || d.Affinity == nil:
			return false
		case len(i.Hosts) > 0:
			return slices.ContainsFunc(allowed(), func(host *corev1.Node) bool { return !d.reaches(host) })
		}
		zones := i.Keys.Hosts(nil).Volume(&corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: d.Affinity},
		}}).Zones()
		beyond := len(i.Zones) == 0 || slices.ContainsFunc(i.Zones, func(zone string) bool { return !slices.Contains(zones, zone) })
		return d.onOneHost() || zones != nil && beyond
	})
}

// TargetSelector returns the host labels that keep a migration within reach of the confined disks. A migration takes
// only one value for each key, so this is the choice that leaves it the most hosts.
func (i Instance) TargetSelector() map[string]string {
	confined := i.Confined()
	if len(i.Hosts) == 0 {
		return firstValues(confined)
	}
	if len(confined) == 0 {
		return nil
	}
	var best labels.Set
	most := -1
	allowed := i.otherHosts(i.bootDisks())
	for _, host := range i.otherHosts(i.Disks) {
		selector := labelsAskedFor(host, confined)
		open, exact := admitted(selector, allowed, confined)
		if !exact {
			selector = labels.Set{corev1.LabelHostname: host.Labels[corev1.LabelHostname]}
			open, _ = admitted(selector, allowed, confined)
		}
		if open > most {
			best, most = selector, open
		}
	}
	return best
}

// admitted counts the uncordoned hosts that a selector admits, and tells whether the disks reach all that it admits.
func admitted(selector labels.Set, hosts []*corev1.Node, disks []Disk) (open int, exact bool) {
	matcher := selector.AsSelectorPreValidated()
	for _, host := range hosts {
		switch {
		case !matcher.Matches(labels.Set(host.Labels)):
		case !allReach(disks, host):
			return 0, false
		case !host.Spec.Unschedulable:
			open++
		}
	}
	return open, true
}

func labelsAskedFor(host *corev1.Node, disks []Disk) labels.Set {
	asked := labels.Set{}
	for _, disk := range disks {
		for _, term := range disk.Affinity.NodeSelectorTerms {
			for _, requirement := range term.MatchExpressions {
				if value, ok := host.Labels[requirement.Key]; ok {
					asked[requirement.Key] = value
				}
			}
		}
	}
	return asked
}

// firstValues is the best that can be done without hosts. Of the values that a key may have, it takes one that all the
// disks' first terms list.
func firstValues(disks []Disk) map[string]string {
	common := map[string][]string{}
	for _, disk := range disks {
		for _, term := range disk.Affinity.NodeSelectorTerms[:min(1, len(disk.Affinity.NodeSelectorTerms))] {
			for _, r := range term.MatchExpressions {
				values, seen := common[r.Key]
				if r.Operator != corev1.NodeSelectorOpIn {
					continue
				}
				if !seen {
					values = slices.Clone(r.Values)
				}
				common[r.Key] = slices.DeleteFunc(values, func(value string) bool { return !slices.Contains(r.Values, value) })
			}
		}
	}
	maps.DeleteFunc(common, func(_ string, values []string) bool { return len(values) == 0 })
	selector := map[string]string{}
	for key, values := range common {
		selector[key] = values[0]
	}
	return selector
}

// tie tells what keeps the VM with these disks from every other host, or returns "". Cordons pass, so they do not count.
func (i Instance) tie(disks []Disk) string {
	var culprits []Disk
	switch {
	case len(i.Hosts) == 0:
		culprits = filter(disks, Disk.onOneHost)
	case !i.hasOtherHost(nil):
		return fmt.Sprintf("no host but %s matches the VM's node selector and affinity", i.VMI.Status.NodeName)
	case !i.hasOtherHost(disks):
		if culprits = filter(disks, func(d Disk) bool { return !i.hasOtherHost([]Disk{d}) }); len(culprits) == 0 {
			culprits = filter(disks, func(d Disk) bool { return d.Affinity != nil })
		}
	}
	if len(culprits) == 0 {
		return ""
	}
	return fmt.Sprintf("no host but %s can run the VM with %s", i.VMI.Status.NodeName, Describe(culprits))
}

// otherHosts returns the hosts, but for its own, that the VM could run on with these disks.
func (i Instance) otherHosts(disks []Disk) []*corev1.Node {
	fits := i.fits(disks)
	return slices.DeleteFunc(slices.Clone(i.Hosts), func(host *corev1.Node) bool { return !fits(host) })
}

// hasOtherHost stops at the first, as every pass over every machine asks.
func (i Instance) hasOtherHost(disks []Disk) bool { return slices.ContainsFunc(i.Hosts, i.fits(disks)) }

func (i Instance) fits(disks []Disk) func(*corev1.Node) bool {
	spec := corev1.PodSpec{NodeSelector: i.VMI.Spec.NodeSelector, Affinity: i.VMI.Spec.Affinity}
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: spec})
	return func(host *corev1.Node) bool {
		matches, _ := required.Match(host) // A malformed term admits nothing.
		return host.Name != i.VMI.Status.NodeName && matches && allReach(disks, host)
	}
}

func (i Instance) bootDisks() []Disk {
	return filter(i.Disks, func(d Disk) bool { return !d.Hotplugged })
}

func allReach(disks []Disk, host *corev1.Node) bool {
	return !slices.ContainsFunc(disks, func(d Disk) bool { return !d.reaches(host) })
}

func (d Disk) reaches(host *corev1.Node) bool {
	if d.Affinity == nil {
		return true
	}
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(d.Affinity).Match(host) // A malformed term admits nothing.
	return matches
}

func (d Disk) onOneHost() bool {
	return d.Affinity != nil && len(d.Affinity.NodeSelectorTerms) == 1 &&
		slices.ContainsFunc(d.Affinity.NodeSelectorTerms[0].MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return topology.NamesHost(r.Key) && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
		})
}
