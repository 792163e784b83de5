package verify

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-berth/berth/internal/rules/topology"
)

func hostsWith(keys topology.Keys, labels ...map[string]string) hosts {
	found := hosts{keys: keys}
	for _, l := range labels {
		found.open = append(found.open, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: l}})
	}
	return found
}

func TestTheZoneWithMostHostsComesFirst(t *testing.T) {
	g := NewWithT(t)
	in := func(zone string) map[string]string { return map[string]string{corev1.LabelTopologyZone: zone} }
	h := hostsWith(topology.Keys{}, in("a"), in("b"), in("b"), in("c"), in("c"), in("c"), nil)

	g.Expect(h.zones([]string{"a", "b", "z"})).To(HaveExactElements("b", "a"))
	g.Expect(h.zones(nil)).To(BeEmpty())
	g.Expect(h.zones([]string{"y", "z"})).Error().To(MatchError(ContainSubstring("no host in y or z")))
	g.Expect(hostsWith(topology.Keys{}).zones(nil)).Error().To(MatchError(ContainSubstring("no host is uncordoned")))
}

func TestAVMIsKeptInItsZoneByAKeyThatHostsHave(t *testing.T) {
	g := NewWithT(t)
	h := hostsWith(topology.Keys{Zone: []string{"room"}},
		map[string]string{"example.com/zone": "a", corev1.LabelTopologyZone: "a"},
		map[string]string{"app": "b", "example.com/zone": "b"},
		map[string]string{"room": "c"},
	)
	g.Expect(h.selector("a")).To(Equal(map[string]string{corev1.LabelTopologyZone: "a"}))
	g.Expect(h.selector("b")).To(Equal(map[string]string{"example.com/zone": "b"}))
	g.Expect(h.selector("c")).To(Equal(map[string]string{"room": "c"}))
}
