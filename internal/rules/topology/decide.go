package topology

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// The reasons for which Decide waits.
const (
	ReasonClassNotFound      = "StorageClassNotFound"
	ReasonClaimNotFound      = "ClaimNotFound"
	ReasonVolumeNotFound     = "VolumeNotFound"
	ReasonPreferenceNotFound = "PreferenceNotFound"
)

// The reasons for which Decide stalls.
const (
	ReasonConflict         = "TopologyConflict"
	ReasonImmediateBinding = "ImmediateBinding"
	ReasonInvalidTemplate  = "InvalidTemplate"
)

// maxAlternatives bounds the work of one decision, as the alternatives of several rules multiply. Real classes have a few.
const maxAlternatives = 1 << 14

// maxTerms keeps a VM small. Past it, hosts within a zone are left to the volume binder.
const maxTerms = 256

// Request is a machine to place.
type Request struct {
	Machine *infrav1.KubevirtMachineSpec
	// FailureDomain is the zone that the Machine asks for, if any.
	FailureDomain string
	Keys          Keys
}

// Decide places a machine where its disks, its failure domain and its template all allow. A machine that cannot be placed
// gives a problem with one of this package's reasons.
func Decide(ctx context.Context, inventory Inventory, request Request) (Decision, error) {
	vm, err := request.Machine.VirtualMachineTemplate.Decode()
	if err != nil {
		return Decision{}, problem.Stalled(ReasonInvalidTemplate, "%v", err)
	}
	hosts, err := inventory.Hosts(ctx, request.Keys)
	if err != nil {
		return Decision{}, fmt.Errorf("listing hosts: %w", err)
	}
	request.Keys = hosts.Keys
	wishes, err := request.wishes(vm.Template)
	if err != nil {
		return Decision{}, err
	}
	selectors, err := request.Keys.selectors(&vm.Template.Spec)
	if err != nil {
		return Decision{}, err
	}
	s := diskResolver{inventory: inventory, hosts: hosts}
	disks, err := s.disks(ctx, vm)
	if err != nil {
		return Decision{}, err
	}

	// Disks go first, so that a wish finds the keys that they use.
	rules := append(request.diskRules(disks), wishes...)
	added, err := intersect(Extent{}, rules)
	if err != nil {
		return Decision{}, err
	}
	extent, err := intersect(added, selectors)
	if err != nil {
		return Decision{}, err
	}
	rules = append(rules, selectors...)
	if extent.Empty() {
		return Decision{}, problem.Stalled(ReasonConflict,
			"no zone satisfies all of these, so one must change: %s", explain(constraining(rules)))
	}
	if err := checkBinding(disks, extent, rules); err != nil {
		return Decision{}, err
	}
	// The template's own selectors keep their labels true without help, unless they are leaky.
	needed := !added.everywhere() || request.Keys.leaky(required(&vm.Template.Spec))
	if r, applies := hosts.regionRule(extent); applies {
		extent, rules, needed = r.narrow(extent), append(rules, r), true
	}

	decision := Decision{Hosts: hosts, Placement: record.Placement{
		Region: extent.Region(), Zone: extent.Zone(), Zones: extent.Zones(), Reason: explain(rules), Denied: s.denied,
	}}
	for _, d := range disks {
		decision.Disks = append(decision.Disks, Disk{Name: d.name, Volume: d.volume, Class: d.class, AccessModes: d.accessModes, VolumeMode: d.volumeMode})
	}
	if len(wishes) > 0 || (needed && request.diskAffinity()) {
		decision.Affinity = extent.terms()
	}
	if request.diskAffinity() {
		decision.Affinity = holdToHosts(decision.Affinity, disks)
	}
	return decision, nil
}

// holdToHosts adds the terms of each class that admits only part of a zone. A tenant gets such a class only if its workers'
// affinity keeps them there.
func holdToHosts(affinity []corev1.NodeSelectorTerm, disks []disk) []corev1.NodeSelectorTerm {
	held := sets.New[*storagev1.StorageClass]()
	for _, d := range disks {
		if _, partial := d.scope.Cover(ByZone); d.class == nil || held.Has(d.class) || len(partial) == 0 || len(d.scope.OtherKeys) == 0 {
			continue
		}
		held.Insert(d.class)
		for _, selector := range d.scope.selectors {
			if len(affinity) == 0 {
				affinity = selector.NodeSelectorTerms
			} else if len(affinity)*len(selector.NodeSelectorTerms) <= maxTerms {
				affinity = merge(&corev1.NodeSelector{NodeSelectorTerms: affinity}, selector.NodeSelectorTerms).NodeSelectorTerms
			}
		}
	}
	return affinity
}

func intersect(extent Extent, rules []rule) (Extent, error) {
	for _, r := range rules {
		if len(extent.alternatives())*len(r.extent.alternatives()) > maxAlternatives {
			return Extent{}, problem.Stalled(ReasonInvalidTemplate,
				"the topology terms combine in more than %d ways; use fewer (%s)", maxAlternatives, r.text)
		}
		extent = r.narrow(extent)
	}
	return extent, nil
}

// constraining returns the rules that rule something out.
func constraining(rules []rule) []rule {
	return slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return r.extent.everywhere() })
}

func explain(rules []rule) string {
	if len(rules) == 0 {
		return "no disk, failure domain or selector names a zone"
	}
	texts := make([]string, len(rules))
	for i, r := range rules {
		texts[i] = r.text
	}
	return enumerate(texts, "; ")
}
