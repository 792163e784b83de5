package classes_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"pgregory.net/rapid"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

func TestMain(m *testing.M) {
	// Flags on the command line override these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const driverZone, adapterKey, rackKey = "topology.example.com/zone", "csi.hpe.com/zone", "example.com/rack"

// The adapter's values are names of zones, as a trap.
var labelValues = map[string][]string{regionKey: {"east", "west"}, zoneKey: {"a", "b"}, driverZone: {"a", "b"}, adapterKey: {"a", "fc"}, rackKey: {"x", "y"}}

// world is an infra cluster. The fields that it lacks are never read, as all disks come from templates.
type world struct {
	topology.Inventory
	nodes []*corev1.Node
	class storagev1.StorageClass
	// pools are the zones that the class has pools in, if it has any.
	pools []string
}

func (w world) Hosts(_ context.Context, keys topology.Keys) (topology.Hosts, error) {
	return keys.Hosts(w.nodes), nil
}

func (w world) StorageClasses(context.Context) ([]*storagev1.StorageClass, error) {
	return []*storagev1.StorageClass{&w.class}, nil
}

func drawKey(t *rapid.T) string {
	return rapid.SampledFrom([]string{regionKey, zoneKey, driverZone, adapterKey, rackKey}).Draw(t, "key")
}

func drawValues(t *rapid.T, key string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(labelValues[key]), 1, 2, rapid.ID).Draw(t, key)
}

func drawWorld(t *rapid.T) (w world) {
	regions, honest := rapid.IntRange(1, 2).Draw(t, "regions"), rapid.Bool().Draw(t, "the driver's zones are the hosts'")
	for i := range rapid.IntRange(2, 7).Draw(t, "hosts") {
		labels := map[string]string{regionKey: rapid.SampledFrom(labelValues[regionKey][:regions]).Draw(t, "region"), zoneKey: drawValues(t, zoneKey)[0]}
		for _, key := range []string{driverZone, adapterKey, rackKey} {
			if rapid.IntRange(0, 3).Draw(t, "has "+key) < 3 {
				labels[key] = drawValues(t, key)[0]
			}
		}
		if honest && labels[driverZone] != "" {
			labels[driverZone] = labels[zoneKey]
		}
		w.nodes = append(w.nodes, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("host-", i), Labels: labels}})
	}
	w.class = class("c", rapid.SampledFrom([]string{remote, zonal}).Draw(t, "backend"), late)
	if w.class.Provisioner == remote && rapid.IntRange(0, 2).Draw(t, "pools") == 0 {
		w.pools = drawValues(t, zoneKey)
		const before, after = `{"domainSegments": [{"domainLabel": "zone", "value": "`, `"}]}`
		with("topologyConstrainedPools", "["+before+strings.Join(w.pools, after+","+before)+after+"]")(&w.class)
	}
	for range rapid.IntRange(0, 2).Draw(t, "terms") {
		var term corev1.TopologySelectorTerm
		for _, key := range rapid.SliceOfNDistinct(rapid.Custom(drawKey), 1, 2, rapid.ID).Draw(t, "keys") {
			term.MatchLabelExpressions = append(term.MatchLabelExpressions, corev1.TopologySelectorLabelRequirement{Key: key, Values: drawValues(t, key)})
		}
		w.class.AllowedTopologies = append(w.class.AllowedTopologies, term)
	}
	return w
}

// drawWorker returns a VM as Berth would make it, or nil if it would make none.
func (w world) drawWorker(t *rapid.T) *kubevirtv1.VirtualMachine {
	vm := &kubevirtv1.VirtualMachine{Spec: kubevirtv1.VirtualMachineSpec{Template: &kubevirtv1.VirtualMachineInstanceTemplateSpec{}}}
	if rapid.Bool().Draw(t, "disk") {
		vm.Spec.DataVolumeTemplates = []kubevirtv1.DataVolumeTemplateSpec{{
			ObjectMeta: metav1.ObjectMeta{Name: "root"}, Spec: cdiv1.DataVolumeSpec{Storage: &cdiv1.StorageSpec{StorageClassName: &w.class.Name}},
		}}
	}
	if rapid.Bool().Draw(t, "selector") {
		key := drawKey(t)
		vm.Spec.Template.Spec.NodeSelector = map[string]string{key: drawValues(t, key)[0]}
	}
	request := topology.Request{Machine: &infrav1.KubevirtMachineSpec{}, FailureDomain: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "failure domain")}
	request.Machine.VirtualMachineTemplate.Spec.Raw, _ = json.Marshal(vm.Spec)
	decision, err := topology.Decide(t.Context(), w, request)
	if err != nil {
		return nil
	}
	decision.Apply(vm)
	return vm
}

// mayRunOn asks the scheduler's code.
func (w world) mayRunOn(vm *kubevirtv1.VirtualMachine) []*corev1.Node {
	spec := vm.Spec.Template.Spec
	required := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: corev1.PodSpec{NodeSelector: spec.NodeSelector, Affinity: spec.Affinity}})
	return slices.DeleteFunc(slices.Clone(w.nodes), func(node *corev1.Node) bool {
		matches, _ := required.Match(node)
		return !matches
	})
}

// allows asks the same code about allowedTopologies.
func allows(allowed []corev1.TopologySelectorTerm, labels map[string]string) bool {
	selector := &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, len(allowed))}
	for i, term := range allowed {
		for _, r := range term.MatchLabelExpressions {
			selector.NodeSelectorTerms[i].MatchExpressions = append(selector.NodeSelectorTerms[i].MatchExpressions,
				corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOpIn, Values: r.Values})
		}
	}
	matches, _ := corev1helpers.MatchNodeSelectorTerms(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}}, selector)
	return matches || len(allowed) == 0
}

func TestLabelsHoldAndVolumesStayInReachWhereverAWorkerMoves(t *testing.T) {
	var labelled, served, withheld int
	rapid.Check(t, func(t *rapid.T) {
		g, w := NewWithT(t), drawWorld(t)
		infra := classes.Infra{Classes: []storagev1.StorageClass{w.class}, Hosts: topology.Keys{}.Hosts(w.nodes), Workers: topology.Workers{}}
		var workers []*kubevirtv1.VirtualMachine
		for range rapid.IntRange(1, 3).Draw(t, "workers") {
			if vm := w.drawWorker(t); vm != nil {
				workers = append(workers, vm)
				infra.Workers.Add(topology.PlaceIn(vm.Labels), infra.Hosts.Matching(&vm.Spec.Template.Spec))
			}
		}
		selection := classes.Select(infrav1.StorageBridgeSpec{}, infra, nil)
		offered := selection.Class(w.class.Name)
		withheld += len(selection.Withheld)

		for _, vm := range workers {
			hosts := w.mayRunOn(vm)
			usable := offered != nil && allows(selection.Object(*offered, nil).AllowedTopologies, vm.Labels)
			for _, host := range hosts {
				for key, value := range vm.Labels {
					g.Expect(host.Labels).To(HaveKeyWithValue(key, value))
					labelled++
				}
				if !usable {
					continue
				}
				served++
				g.Expect(allows(w.class.AllowedTopologies, host.Labels)).To(BeTrue(), "%+v on %v", offered, host.Labels)
				g.Expect(w.pools == nil || slices.Contains(w.pools, host.Labels[zoneKey])).To(BeTrue(), "%+v has no pool on %v", offered, host.Labels)
				if w.class.Provisioner == zonal || w.pools != nil {
					g.Expect(topology.PlaceIn(host.Labels)).To(Equal(topology.PlaceIn(hosts[0].Labels)), "a volume of %+v stays where it was made", offered)
				}
			}
		}
	})
	NewWithT(t).Expect([]int{labelled, served, withheld}).NotTo(ContainElement(0), "the draws must reach every check")
}
