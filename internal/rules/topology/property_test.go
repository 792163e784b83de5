package topology_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/capi-berth/berth/internal/problem"
)

func TestMain(m *testing.M) {
	// Flags on the command line override these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

var keyValues = map[string][]string{
	"zone": {"a", "b", "c"}, "vendor": {"a", "b", "c"}, "region": {"r1", "r2"}, "rack": {"x", "y"},
}

// scenario is a machine and its classes, in the notation of term.
type scenario struct {
	Classes                        [][]string
	Immediate                      bool
	Affinity                       []string
	FailureDomain, Selector, Label string
}

func drawTerms(t *rapid.T, operators ...string) []string {
	requirement := rapid.Custom(func(t *rapid.T) string {
		key := rapid.SampledFrom([]string{"zone", "vendor", "region", "rack"}).Draw(t, "key")
		values := rapid.SliceOfNDistinct(rapid.SampledFrom(keyValues[key]), 1, len(keyValues[key]), rapid.ID).Draw(t, "values")
		return strings.NewReplacer("K", key, "V", strings.Join(values, ",")).Replace(rapid.SampledFrom(operators).Draw(t, "operator"))
	})
	oneTerm := rapid.Map(rapid.SliceOfN(requirement, 1, 2), func(parts []string) string { return strings.Join(parts, " ") })
	return rapid.SliceOfN(oneTerm, 0, 3).Draw(t, "terms")
}

func drawScenario(t *rapid.T) scenario {
	zone := rapid.SampledFrom([]string{"", "", "", "", "", "a", "b"})
	s := scenario{
		Affinity:      drawTerms(t, "K=V", "K!=V", "K", "!K"),
		FailureDomain: zone.Draw(t, "failure domain"), Selector: zone.Draw(t, "selector"), Label: zone.Draw(t, "label"),
	}
	for range rapid.IntRange(0, 3).Draw(t, "disks") {
		s.Classes = append(s.Classes, drawTerms(t, "K=V"))
	}
	return s
}

func (s scenario) build() (*machine, infra) {
	var inventory infra
	m := on().in(s.FailureDomain)
	for i, allowed := range s.Classes {
		c := class(fmt.Sprint("c", i), allowed...)
		if s.Immediate {
			c = immediate(c, ebs)
		}
		inventory.classes = append(inventory.classes, c)
		m.disk(c.Name, second(c.Name))
	}
	if len(s.Affinity) > 0 {
		m.requiring(s.Affinity...)
	}
	if s.Selector != "" {
		m.selecting(zoneKey, s.Selector)
	}
	return m.labelled(zoneKey, s.Label), inventory
}

type host struct {
	region, zone string
	node         *corev1.Node
	// complete hosts have every key.
	complete bool
}

// hosts has every region and zone, one of each that no scenario names, and every way to lack a zone or region key.
var hosts = func() (all []host) {
	for _, region := range []string{"r1", "r2", "r3"} {
		for _, zone := range []string{"a", "b", "c", "d"} {
			for lacking := range 1 << 3 {
				for _, rack := range keyValues["rack"] {
					labels := map[string]string{"rack": rack, zoneKey: zone, vendorZone: zone, regionKey: region}
					for bit, key := range []string{zoneKey, vendorZone, regionKey} {
						if lacking&(1<<bit) != 0 {
							delete(labels, key)
						}
					}
					all = append(all, host{region, zone, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}, lacking == 0})
				}
			}
		}
	}
	return all
}()

// admitted returns the hosts that the scheduler would give the VM's pod, leaving its volumes aside.
func admitted(g Gomega, vm *kubevirtv1.VirtualMachine, among []host) []host {
	spec := vm.Spec.Template.Spec
	affinity := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}})
	return slices.DeleteFunc(slices.Clone(among), func(h host) bool {
		matches, err := affinity.Match(h.node)
		g.Expect(err).NotTo(HaveOccurred())
		return !matches
	})
}

func TestEveryLabelHoldsOnEveryAdmittedHost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		m, inventory := drawScenario(t).build()
		decision, err := m.decide(inventory)
		if err != nil {
			t.Skip("refused")
		}
		own := admitted(g, &m.vm, hosts)
		decision.Apply(&m.vm)
		for _, h := range admitted(g, &m.vm, hosts) {
			g.Expect(m.vm.Labels[zoneKey]).To(BeElementOf("", h.zone))
			g.Expect(m.vm.Labels[regionKey]).To(BeElementOf("", h.region))
			g.Expect(m.failureDomain).To(BeElementOf("", h.zone))
			g.Expect(decision.Zones == nil || slices.Contains(decision.Zones, h.zone)).To(BeTrue(), "%v is outside %v", h.node.Labels, decision.Zones)
			g.Expect(slices.Contains(own, h)).To(BeTrue(), "the user's rules do not admit %v", h.node.Labels)
		}
	})
}

func TestNoHostThatFitsIsRuledOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		s := drawScenario(t)
		m, inventory := s.build()
		fitting := slices.DeleteFunc(admitted(g, &m.vm, hosts), func(h host) bool {
			return !h.complete || !slices.Contains([]string{"", h.zone}, s.FailureDomain) || !slices.Contains([]string{"", h.zone}, s.Label)
		})
		for _, allowed := range s.Classes {
			if len(allowed) > 0 {
				fitting = admitted(g, &on().requiring(allowed...).vm, fitting)
			}
		}
		if len(fitting) == 0 {
			t.Skip("no host fits")
		}
		decision, err := m.decide(inventory)
		g.Expect(err).NotTo(HaveOccurred())
		decision.Apply(&m.vm)
		g.Expect(admitted(g, &m.vm, fitting)).To(HaveLen(len(fitting)))
	})
}

func shuffleTerms(t *rapid.T, texts []string) []string {
	shuffled := rapid.Permutation(texts).Draw(t, "terms")
	for i, text := range shuffled {
		fields := rapid.Permutation(strings.Fields(text)).Draw(t, "requirements")
		for j, field := range fields {
			if key, values, ok := strings.Cut(field, "="); ok {
				fields[j] = key + "=" + strings.Join(rapid.Permutation(strings.Split(values, ",")).Draw(t, "values"), ",")
			}
		}
		shuffled[i] = strings.Join(fields, " ")
	}
	return shuffled
}

func TestOrderNeverMatters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := NewWithT(t)
		s := drawScenario(t)
		s.Immediate = rapid.Bool().Draw(t, "immediate")
		m, inventory := s.build()
		want, wantErr := m.decide(inventory)

		s.Affinity = shuffleTerms(t, s.Affinity)
		s.Classes = rapid.Permutation(s.Classes).Draw(t, "disks")
		for i := range s.Classes {
			s.Classes[i] = shuffleTerms(t, s.Classes[i])
		}
		m, inventory = s.build()
		got, err := m.decide(inventory)

		if wantErr != nil {
			g.Expect(err).To(beProblem(problem.As(wantErr).Reason, true))
			return
		}
		g.Expect(err).NotTo(HaveOccurred())
		got.Reason, got.Disks = want.Reason, want.Disks // The disks changed names.
		g.Expect(got).To(Equal(want))
	})
}
