package topology

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	kubevirtv1 "kubevirt.io/api/core/v1"
)

// Hosts are the Nodes of an infra cluster that can run VMs, with their places. None means that they are not known.
type Hosts struct {
	// Keys leaves out those that the hosts contradict.
	Keys  Keys
	Nodes []*corev1.Node
	// Heed, if set, is told each label key that an answer rests on, other than those of AlwaysHeeds and Keys.
	Heed func(keys ...string)
	at   map[*corev1.Node][len(levels)]label
	// places are distinct.
	places Places
}

// Hosts picks the hosts among an infra cluster's Nodes. It changes none, so a cache need not copy.
func (k Keys) Hosts(nodes []*corev1.Node) Hosts {
	// KubeVirt labels the Nodes that it runs on. The value is false while one is down, which is no reason to forget it.
	if labelled := filter(nodes, func(node *corev1.Node) bool { return node.Labels[kubevirtv1.NodeSchedulable] != "" }); len(labelled) > 0 {
		nodes = labelled
	}
	h := Hosts{Keys: k.borneOutBy(nodes), Nodes: nodes, at: map[*corev1.Node][len(levels)]label{}}
	for _, node := range nodes {
		h.at[node] = h.Keys.locate(node.Labels)
		h.places = append(h.places, h.Place(node))
	}
	h.places = h.places.sorted()
	return h
}

// AlwaysHeeds is true of the label keys that count whatever is asked of the hosts.
func AlwaysHeeds(key string) bool {
	return Keys{}.Knows(key) || slices.Contains([]string{kubevirtv1.NodeSchedulable, corev1.LabelArchStable, corev1.LabelHostname}, key)
}

func (h Hosts) heed(keys ...string) {
	if h.Heed != nil {
		h.Heed(keys...)
	}
}

// For returns the hosts to a caller that matches them itself, against a VMI and the affinities of its disks.
func (h Hosts) For(spec *kubevirtv1.VirtualMachineInstanceSpec, disks ...*corev1.NodeSelector) []*corev1.Node {
	for _, selector := range append(disks, asSelector(spec.NodeSelector), required(spec)) {
		h.heed(keysOf(selector)...)
	}
	return h.Nodes
}

// Known is false if the hosts could not be read.
func (h Hosts) Known() bool { return len(h.Nodes) > 0 }

// Place returns the place of one of the hosts.
func (h Hosts) Place(node *corev1.Node) Place {
	return Place{Region: h.at[node][region].value, Zone: h.at[node][zone].value}
}

// Places returns those that have a host.
func (h Hosts) Places() Places { return h.places }

// SeveralRegions reports whether the hosts are known to lie in more than one region, so that a zone's name is not enough.
func (h Hosts) SeveralRegions() bool { return len(h.places.Regions()) > 1 }

// Selector returns the labels that hold a VM to a host's place, which need not have the standard keys.
func (h Hosts) Selector(node *corev1.Node, place Place) map[string]string {
	selector := map[string]string{}
	for l, name := range [...]string{region: place.Region, zone: place.Zone} {
		if name != "" {
			selector[h.at[node][l].key] = name
		}
	}
	return selector
}

// Matching returns the hosts that have the labels that a VMI of this spec asks for.
func (h Hosts) Matching(spec *kubevirtv1.VirtualMachineInstanceSpec) []*corev1.Node {
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}})
	return filter(h.For(spec), func(node *corev1.Node) bool {
		matches, _ := required.Match(node) // A malformed term admits nothing.
		return matches
	})
}

// Exclude is true if hosts are known, and none has the labels that a VMI of this spec asks for.
func (h Hosts) Exclude(spec *kubevirtv1.VirtualMachineInstanceSpec) bool {
	return h.Known() && len(h.Matching(spec)) == 0
}

// Closed is true if some hosts have those labels, and each is cordoned, down, or tainted against the VMI.
func (h Hosts) Closed(spec *kubevirtv1.VirtualMachineInstanceSpec) bool {
	matching := h.Matching(spec)
	return len(matching) > 0 && !slices.ContainsFunc(matching, func(node *corev1.Node) bool {
		repels := func(taint corev1.Taint) bool {
			// KubeVirt's label tells whether a host is up, and a new Node has this taint before anything else.
			binding := taint.Effect != corev1.TaintEffectPreferNoSchedule && taint.Key != corev1.TaintNodeNotReady
			return binding && !corev1helpers.TolerationsTolerateTaint(klog.Logger{}, spec.Tolerations, &taint, true)
		}
		return !node.Spec.Unschedulable && node.Labels[kubevirtv1.NodeSchedulable] != "false" && !slices.ContainsFunc(node.Spec.Taints, repels)
	})
}

// Architecture returns the architecture that all hosts share, or "".
func (h Hosts) Architecture() string {
	var found []string
	for _, node := range h.Nodes {
		found = append(found, node.Labels[corev1.LabelArchStable])
	}
	return sole(union(found, nil))
}

// extentOf returns the places of some hosts, under the keys that those have.
func (h Hosts) extentOf(nodes []*corev1.Node) Extent {
	areas := make([]area, len(nodes))
	for i, node := range nodes {
		areas[i] = areaOf(h.at[node])
	}
	return extentOf(areas)
}

// key returns the key that tells most surely where a host is.
func (h Hosts) key(l level) string {
	var keys []string
	for _, found := range h.at {
		if found[l].key != "" {
			keys = append(keys, found[l].key)
		}
	}
	return cmp.Or(sole(union(keys, nil)), standardKeys[l])
}

func areaOf(labels [len(levels)]label) (a area) {
	for l, at := range labels {
		if at.value != "" {
			a[l] = span{names: []string{at.value}, keys: []string{at.key}}
		}
	}
	return a
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
