package topology

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// rule is one thing that has a say in where a machine runs.
type rule struct {
	extent Extent
	// text explains the rule to a person.
	text string
	// wish is the level at which the rule names a place but no host label, if it does.
	wish *level
}

// narrow applies the rule. A wish is required under the keys that the disks use, which hosts must have for the disks to
// work and which may be all that they have. Without any, it takes the standard key.
func (r rule) narrow(e Extent) Extent {
	e = e.Intersect(r.extent)
	if r.wish == nil {
		return e
	}
	return e.each(func(a *area) {
		if len(a[*r.wish].keys) == 0 {
			a[*r.wish].keys = []string{standardKeys[*r.wish]}
		}
	})
}

// only returns the extent of some regions or zones, under no particular key.
func only(l level, names ...string) Extent {
	var a area
	a[l].names = union(names, nil)
	return extentOf([]area{a})
}

func (r Request) diskAffinity() bool {
	return r.Machine.Placement.DiskAffinity != infrav1.DiskAffinityNone
}

func (r Request) diskRules(disks []disk) []rule {
	rules := make([]rule, len(disks))
	for i, d := range disks {
		extent, text := d.scope.Extent, d.unknown
		switch {
		case d.volume != nil:
			text = "volume " + d.volume.Name + " " + predicate(d.scope)
		case d.class != nil:
			text = "class " + d.class.Name + " " + predicate(d.scope) + r.Keys.invalidValue(d.class)
		}
		if !r.diskAffinity() {
			extent = extent.each(func(a *area) { a[region].keys, a[zone].keys = nil, nil })
		}
		rules[i] = rule{extent: extent, text: "disk " + d.name + ": " + text}
	}
	return rules
}

func predicate(s Scope) string {
	switch {
	case s.Zone() != "":
		return "is in " + s.String()
	case len(s.Zones()) > 1:
		return "spans " + s.String()
	default:
		return "allows " + s.String()
	}
}

// regionRule returns the region that the hosts of some zones are in, where there are several regions and nothing names one.
// A tenant's classes name regions there, so a worker needs that label too.
func (h Hosts) regionRule(e Extent) (rule, bool) {
	zones := e.Zones()
	if !h.SeveralRegions() || e.Regions() != nil || zones == nil {
		return rule{}, false
	}
	inZones := h.extentOf(filter(h.Nodes, func(node *corev1.Node) bool { return slices.Contains(zones, h.Place(node).Zone) }))
	regions := inZones.each(func(a *area) { a[zone] = span{} })
	fits := regions.Region() != "" && slices.Equal(e.Intersect(inZones).Zones(), zones)
	return rule{extent: regions, text: "the hosts there are in region " + regions.Region()}, fits
}

// invalidValue explains why a term of the class matches no host. The API server does not check these values.
func (k Keys) invalidValue(class *storagev1.StorageClass) string {
	var invalid []string
	for _, term := range class.AllowedTopologies {
		for _, expression := range term.MatchLabelExpressions {
			for _, value := range expression.Values {
				if k.Knows(expression.Key) && len(content.IsLabelValue(value)) > 0 {
					invalid = append(invalid, value)
				}
			}
		}
	}
	if len(invalid) == 0 {
		return ""
	}
	return fmt.Sprintf(" (%.80q is not a valid label value)", slices.Min(invalid))
}

// wishes returns the failure domain and the template's zone and region labels, which only Berth's affinity makes true.
func (r Request) wishes(vmi *kubevirtv1.VirtualMachineInstanceTemplateSpec) ([]rule, error) {
	type wish struct {
		level        level
		name, source string
	}
	wishes := []wish{{zone, r.FailureDomain, "the failure domain"}}
	for _, labels := range []map[string]string{r.Machine.VirtualMachineTemplate.ObjectMeta.Labels, vmi.ObjectMeta.Labels} {
		for _, l := range levels {
			// A VM's other labels that end in /zone, such as a firewall's, need not speak of hosts.
			for _, key := range r.Keys.named(l) {
				wishes = append(wishes, wish{l, labels[key], "the template's label " + key})
			}
		}
	}

	var rules []rule
	for i, w := range wishes {
		if w.name == "" || slices.Contains(wishes[:i], w) {
			continue
		}
		if faults := content.IsLabelValue(w.name); len(faults) > 0 {
			return nil, problem.Stalled(ReasonInvalidTemplate, "%s is %.80q, which no host can have as its %s: %s",
				w.source, w.name, w.level, strings.Join(faults, "; "))
		}
		rules = append(rules, rule{extent: only(w.level, w.name), text: w.source + " is " + w.name, wish: &w.level})
	}
	return rules, nil
}

// selectors returns the template's node selector and required affinity, where they speak of zones or regions.
func (k Keys) selectors(vmi *kubevirtv1.VirtualMachineInstanceSpec) ([]rule, error) {
	var rules []rule
	for _, source := range []struct {
		name     string
		selector *corev1.NodeSelector
	}{{"nodeSelector", asSelector(vmi.NodeSelector)}, {"node affinity", required(vmi)}} {
		if source.selector == nil {
			continue
		}
		if _, err := nodeaffinity.NewNodeSelector(source.selector); err != nil {
			return nil, problem.Stalled(ReasonInvalidTemplate, "the template's %s is invalid: %.1000v", source.name, err)
		}
		if extent := k.selector(source.selector); !extent.everywhere() {
			rules = append(rules, rule{extent: extent, text: "the template's " + source.name + " allows " + extent.String()})
		}
	}
	return rules, nil
}

// leaky reports whether a selector rules zones or regions out with NotIn, which lets in every host that lacks the key.
func (k Keys) leaky(selector *corev1.NodeSelector) bool {
	return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool {
			return r.Operator == corev1.NodeSelectorOpNotIn && k.Knows(r.Key)
		})
	})
}

func asSelector(labels map[string]string) *corev1.NodeSelector {
	if len(labels) == 0 {
		return nil
	}
	var term corev1.NodeSelectorTerm
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		term.MatchExpressions = append(term.MatchExpressions, in(key, labels[key]))
	}
	return &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}
}

func required(vmi *kubevirtv1.VirtualMachineInstanceSpec) *corev1.NodeSelector {
	if vmi.Affinity == nil || vmi.Affinity.NodeAffinity == nil {
		return nil
	}
	return vmi.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
}
