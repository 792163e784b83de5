package topology

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/record"
)

// Decision is where a machine may run.
type Decision struct {
	record.Placement
	// Affinity holds the alternatives that Berth requires of a host, on top of the template's own. It may be empty.
	Affinity []corev1.NodeSelectorTerm
	// Disks are the persistent disks that the decision rests on.
	Disks []Disk
	// Hosts are those that it was made for.
	Hosts Hosts
}

// Disk is a persistent disk with its volume, or else its class, or neither if they are not known.
type Disk struct {
	Name   string
	Volume *corev1.PersistentVolume
	Class  *storagev1.StorageClass
	// AccessModes and VolumeMode are empty where they are left to CDI.
	AccessModes []corev1.PersistentVolumeAccessMode
	VolumeMode  *corev1.PersistentVolumeMode
}

// Labels returns the standard region and zone labels that are certain.
func Labels(placement record.Placement) map[string]string {
	return LabelsOf(Place{Region: placement.Region, Zone: placement.Zone})
}

// Apply writes the decision to a new VM: its record, its labels and its affinity.
func (d Decision) Apply(vm *kubevirtv1.VirtualMachine) {
	d.Write(vm)
	if vm.Spec.Template == nil {
		vm.Spec.Template = &kubevirtv1.VirtualMachineInstanceTemplateSpec{}
	}
	d.label(&vm.ObjectMeta)
	d.label(&vm.Spec.Template.ObjectMeta)
	if len(d.Affinity) == 0 {
		return
	}

	vmi := &vm.Spec.Template.Spec
	merged := merge(required(vmi), d.Affinity)
	if vmi.Affinity == nil {
		vmi.Affinity = &corev1.Affinity{}
	}
	if vmi.Affinity.NodeAffinity == nil {
		vmi.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	vmi.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = merged
}

// Spec returns what the scheduler gets of a machine that the decision was made for.
func (d Decision) Spec(machine *infrav1.KubevirtMachineSpec) *kubevirtv1.VirtualMachineInstanceSpec {
	spec, _ := machine.VirtualMachineTemplate.Decode() // Decide has refused one that does not decode.
	vm := &kubevirtv1.VirtualMachine{Spec: *spec}
	d.Apply(vm)
	return &vm.Spec.Template.Spec
}

func (d Decision) label(meta *metav1.ObjectMeta) {
	for _, key := range standardKeys {
		delete(meta.Labels, key)
	}
	for key, value := range Labels(d.Placement) {
		metav1.SetMetaDataLabel(meta, key, value)
	}
}

// merge returns a selector that needs one of the user's terms and one of ours. Terms are alternatives, so appending ours
// would loosen the user's: each pair makes a term instead. The first round keeps the user's terms in their positions.
func merge(own *corev1.NodeSelector, added []corev1.NodeSelectorTerm) *corev1.NodeSelector {
	if own == nil {
		return (&corev1.NodeSelector{NodeSelectorTerms: added}).DeepCopy()
	}
	merged := &corev1.NodeSelector{}
	for round, ours := range added {
		for _, theirs := range own.NodeSelectorTerms {
			if !matchesNothing(theirs) {
				merged.NodeSelectorTerms = append(merged.NodeSelectorTerms, both(theirs, ours))
			} else if round == 0 {
				merged.NodeSelectorTerms = append(merged.NodeSelectorTerms, theirs)
			}
		}
	}
	return merged
}

func both(theirs, ours corev1.NodeSelectorTerm) corev1.NodeSelectorTerm {
	term := *theirs.DeepCopy()
	for _, r := range ours.MatchExpressions {
		if !slices.ContainsFunc(term.MatchExpressions, func(have corev1.NodeSelectorRequirement) bool { return equality.Semantic.DeepEqual(have, r) }) {
			term.MatchExpressions = append(term.MatchExpressions, *r.DeepCopy())
		}
	}
	return term
}

// terms returns node affinity for the extent, or nil if some part of it has no names and keys to require.
func (e Extent) terms() []corev1.NodeSelectorTerm {
	// Areas that differ only in their zones share a term.
	var shapes []string
	joined := map[string]area{}
	for _, a := range e.alternatives() {
		for _, l := range levels {
			if a[l].filters = nil; !a[l].listed() || len(a[l].keys) == 0 {
				a[l] = span{}
			}
		}
		shape := area{region: a[region], zone: {keys: a[zone].keys}}.id()
		if _, seen := joined[shape]; !seen {
			shapes = append(shapes, shape)
		}
		a[zone].names = union(a[zone].names, joined[shape][zone].names)
		joined[shape] = a
	}

	terms := make([]corev1.NodeSelectorTerm, len(shapes))
	for i, shape := range shapes {
		for _, s := range joined[shape] {
			for _, key := range s.keys {
				terms[i].MatchExpressions = append(terms[i].MatchExpressions, in(key, slices.Clone(s.names)...))
			}
		}
		if matchesNothing(terms[i]) {
			return nil
		}
	}
	return terms
}
