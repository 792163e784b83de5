package verify

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/topology"
)

func hostsWith(keys topology.Keys, all ...map[string]string) hosts {
	var nodes []*corev1.Node
	for _, own := range all {
		nodes = append(nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(own, labels.Set{kubevirtv1.NodeSchedulable: "true"})}})
	}
	return hosts{keys.Hosts(nodes)}
}

func TestTheZoneWithMostHostsComesFirst(t *testing.T) {
	g := NewWithT(t)
	in := func(zone string) map[string]string { return map[string]string{corev1.LabelTopologyZone: zone} }
	zones := func(names ...string) topology.Places { return topology.Stored(nil, names) }
	h := hostsWith(topology.Keys{}, in("a"), in("b"), in("b"), in("c"), in("c"), in("c"), nil)

	g.Expect(h.places(zones("a", "b", "z"))).To(Equal(zones("b", "a")))
	g.Expect(h.places(nil)).To(BeEmpty())
	g.Expect(h.places(zones("y", "z"))).Error().To(MatchError(ContainSubstring("no host in y, z")))
	g.Expect(hostsWith(topology.Keys{}).places(nil)).Error().To(MatchError(ContainSubstring("no host is uncordoned")))
}

func TestAVMIsKeptInItsPlaceByKeysThatHostsHave(t *testing.T) {
	g := NewWithT(t)
	const vendor = "topology.example.com/zone"
	h := hostsWith(topology.Keys{Zone: []string{"room"}},
		map[string]string{vendor: "a", corev1.LabelTopologyZone: "a"},
		map[string]string{"app": "b", vendor: "b"},
		map[string]string{"room": "c", corev1.LabelTopologyRegion: "r"},
	)
	g.Expect(h.selector(topology.Place{Zone: "a"})).To(Equal(map[string]string{corev1.LabelTopologyZone: "a"}))
	g.Expect(h.selector(topology.Place{Zone: "b"})).To(Equal(map[string]string{vendor: "b"}))
	g.Expect(h.selector(topology.Place{Region: "r", Zone: "c"})).To(Equal(map[string]string{"room": "c", corev1.LabelTopologyRegion: "r"}))
}
