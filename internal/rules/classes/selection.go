package classes

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/internal/rules/topology"
)

const (
	// Alias is the class that kubevirt-csi installs gave their tenants, and that manifests still name.
	Alias = "kubevirt"
	// preferredDefault is the default where the operator names none.
	preferredDefault = "replicated"
)

// The reasons for which a class is withheld, besides its reach.
const (
	Excluded   = "Excluded"
	PartOfZone = "PartOfZone"
	NoModes    = "NoModes"
	NoZones    = "NoZones"
	NameTaken  = "NameTaken"
)

// Selection is what one tenant gets.
type Selection struct {
	// Classes are sorted by name, and include the alias.
	Classes []infrav1.PropagatedClass
	// Withheld is sorted by name.
	Withheld []infrav1.WithheldClass
	// Default is the name of the tenant's default class, whoever chose it.
	Default string
	// Conflicts names the tenant's own classes that stand in the way of ours.
	Conflicts []string
}

// Select returns the classes for a tenant that already has some, or none. With no infra classes it returns the Fallback.
func Select(spec infrav1.StorageBridgeSpec, infra Infra, tenant []storagev1.StorageClass) Selection {
	if len(infra.Classes) == 0 {
		return Fallback(spec, tenant)
	}
	var s Selection
	// A class for which CDI may know no modes is the last choice for the default.
	var candidates, doubtful []infrav1.PropagatedClass
	for _, class := range defaultFirst(infra.Classes) {
		j := infra.judge(class)
		reach := j.reach(overrideOf(spec.Overrides, class.Name))
		if reason, message := j.objection(spec, reach); reason != "" {
			s.Withheld = append(s.Withheld, infrav1.WithheldClass{InfraClass: class.Name, Reason: reason, Message: message})
			continue
		}
		candidate := describe(spec, class, reach)
		candidate.BlocksMigration = infra.BlocksMigration(class)
		candidate.CanShare = j.traits.Exports || spec.SharedFilesystems != nil && slices.Contains(spec.SharedFilesystems.Classes, infrav1.ClassName(class.Name))
		if reach.Kind == infrav1.ReachZonal {
			candidate.Zones, candidate.Regions = j.zonesAndRegions(reach.Places)
		}
		if j.traits.NeedsModes && infra.modes(class) == nil {
			candidate.Reason += "; it works only if its StorageProfile, which is not known, was given modes"
			doubtful = append(doubtful, candidate)
		} else {
			candidates = append(candidates, candidate)
		}
	}
	return s.fit(spec, append(candidates, doubtful...), tenant)
}

// Fallback returns the classes to assume while nothing is known of the infra cluster's: the default and its alias.
func Fallback(spec infrav1.StorageBridgeSpec, tenant []storagev1.StorageClass) Selection {
	class := &storagev1.StorageClass{}
	class.Name = cmp.Or(string(spec.DefaultClass), preferredDefault)
	for infraName, name := range spec.Rename {
		if name == spec.DefaultClass && (class.Name == string(name) || infraName < class.Name) {
			class.Name = infraName
		}
	}
	// The CSI controller would refuse every claim on a class that the spec leaves out.
	if Exclusion(spec.Include, spec.Exclude, class.Name) != "" {
		return Selection{}.fit(spec, nil, tenant)
	}
	reach := Reach{Kind: infrav1.ReachUnknown, Reason: "no infra class was found, so this one is assumed"}
	candidate := describe(spec, class, reach)
	candidate.Fallback = true
	return Selection{}.fit(spec, []infrav1.PropagatedClass{candidate}, tenant)
}

// Repeat returns an earlier selection, fitted to the classes that the tenant has now.
func Repeat(spec infrav1.StorageBridgeSpec, earlier infrav1.StorageBridgeStatus, tenant []storagev1.StorageClass) Selection {
	var first, rest []infrav1.PropagatedClass
	aliased := ""
	for _, class := range earlier.Classes {
		if class.Alias {
			aliased = class.InfraClass
		}
	}
	for _, class := range earlier.Classes {
		preferred := class.Default || class.InfraClass == aliased
		class.Default = false
		switch {
		case class.Alias:
		case preferred:
			first = append(first, class)
		default:
			rest = append(rest, class)
		}
	}
	return Selection{Withheld: slices.Clone(earlier.Withheld)}.fit(spec, append(first, rest...), tenant)
}

// defaultFirst orders classes as CDI would choose among them, and those that are no default by name.
func defaultFirst(all []storagev1.StorageClass) []*storagev1.StorageClass {
	sorted := make([]*storagev1.StorageClass, len(all))
	for i := range all {
		sorted[i] = &all[i]
	}
	slices.SortFunc(sorted, func(a, b *storagev1.StorageClass) int {
		switch topology.DefaultClass([]*storagev1.StorageClass{a, b}) {
		case a:
			return -1
		case b:
			return 1
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return sorted
}

// objection returns why a class is withheld, if it is.
func (j judgement) objection(spec infrav1.StorageBridgeSpec, reach Reach) (reason, message string) {
	modes, zonal := j.modes(j.class), reach.Kind == infrav1.ReachZonal
	unplaced := len(reach.Places) == 0 || j.traits.Locality == backend.SingleZone && len(reach.Places.Zones()) == 0
	switch rule := Exclusion(spec.Include, spec.Exclude, j.class.Name); {
	case rule != "":
		return Excluded, rule
	case reach.Kind == infrav1.ReachNodeLocal:
		return string(reach.Kind), reach.Reason + ", and such a volume cannot follow a live-migrated worker"
	case reach.PartOfZone:
		return PartOfZone, reach.Reason + ", so a worker could move out of its volume's reach; hold the workers to those hosts with a nodeSelector"
	case reach.Kind != infrav1.ReachAnywhere && !zonal:
		return string(infrav1.ReachUnknown), reach.Reason + "; if its volumes can follow a worker to another host, set its reach in spec.overrides"
	case zonal && unplaced && (!j.HostsUnread || j.scope.Empty()):
		return NoZones, reach.Reason + ", but neither the class nor a readable host that it admits names a zone; give it the reach Zonal and its zones in spec.overrides"
	case modes != nil && len(modes) == 0:
		return NoModes, "CDI knows no access and volume modes for the class, so every claim would fail; set spec.claimPropertySets in StorageProfile " + j.class.Name
	}
	return "", ""
}

// TenantName returns the name that an infra class has in the tenant.
func TenantName(spec infrav1.StorageBridgeSpec, infraClass string) string {
	return cmp.Or(string(spec.Rename[infraClass]), infraClass)
}

func describe(spec infrav1.StorageBridgeSpec, class *storagev1.StorageClass, reach Reach) infrav1.PropagatedClass {
	override := overrideOf(spec.Overrides, class.Name)
	described := infrav1.PropagatedClass{
		Name:              TenantName(spec, class.Name),
		InfraClass:        class.Name,
		Reach:             reach.Kind,
		Reason:            reach.Reason,
		Bus:               cmp.Or(override.Bus, infrav1.BusSCSI),
		ReclaimPolicy:     cmp.Or(override.ReclaimPolicy, ptr.Deref(class.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)),
		VolumeBindingMode: storagev1.VolumeBindingImmediate,
		Expandable:        ptr.Deref(class.AllowVolumeExpansion, false),
	}
	described.Places, described.Zones = reach.Places.Store()
	// Where the infra class picks the zone, the pod has to follow the volume. Elsewhere the volume can follow the pod.
	infraPicksZone := reach.Confined && len(reach.Places) != 1 && !topology.BindsLate(class)
	if reach.Kind == infrav1.ReachZonal && !infraPicksZone {
		described.VolumeBindingMode = storagev1.VolumeBindingWaitForFirstConsumer
	}
	return described
}

// PlacesOf returns where a worker may use a tenant's class, or none if it is not limited.
func PlacesOf(class infrav1.PropagatedClass) topology.Places {
	return topology.Stored(class.Places, class.Zones)
}

// Class returns the selected class with a tenant name, or nil.
func (s Selection) Class(name string) *infrav1.PropagatedClass {
	for i := range s.Classes {
		if s.Classes[i].Name == name {
			return &s.Classes[i]
		}
	}
	return nil
}
