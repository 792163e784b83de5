// Package classes decides which infra StorageClasses a tenant gets, and what they look like there.
package classes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Infra is what is known of the infra cluster.
type Infra struct {
	Keys     topology.Keys
	Classes  []storagev1.StorageClass
	Profiles []cdiv1.StorageProfile
	// Hosts holds each host's labels. They give the zones of a zonal class that lists none.
	Hosts []map[string]string
	// HostsUnread says that hosts exist but were not looked at, as in a plan made from files. A class that needs them for
	// its zones is then reported with none, rather than withheld.
	HostsUnread bool
}

// Reach says how far the volumes of one class reach.
type Reach struct {
	Kind infrav1.Reach
	// Zones are those of a Zonal class, sorted. They are empty if neither the class nor the hosts tell.
	Zones []string
	// Confined says that each volume of a Zonal class is usable in only one of its zones.
	Confined bool
	// Reason explains Kind, as a clause with no full stop.
	Reason string
}

// Reach returns the reach of a class, which need not be among i.Classes. The operator's overrides go first.
func (i Infra) Reach(class *storagev1.StorageClass, overrides []infrav1.ClassOverride) Reach {
	traits := backend.Of(class)
	override := overrideOf(overrides, class.Name)
	switch override.Reach {
	case "":
		return i.derive(class, traits)
	case infrav1.ReachZonal:
		reach := i.zonal(class, traits, "the StorageBridge overrides its reach")
		if len(override.Zones) > 0 {
			reach.Zones = sets.List(sets.New(override.Zones...))
		}
		return reach
	default:
		return Reach{Kind: override.Reach, Reason: "the StorageBridge overrides its reach"}
	}
}

func overrideOf(overrides []infrav1.ClassOverride, class string) infrav1.ClassOverride {
	for _, override := range overrides {
		if string(override.InfraClass) == class {
			return override
		}
	}
	return infrav1.ClassOverride{}
}

func (i Infra) derive(class *storagev1.StorageClass, traits backend.Traits) Reach {
	if traits.Locality == backend.NodeLocal {
		return Reach{Kind: infrav1.ReachNodeLocal, Reason: traits.Reason}
	}
	if key := hostKey(class); key != "" {
		return Reach{Kind: infrav1.ReachNodeLocal, Reason: "allowedTopologies pins the class to single hosts by " + key}
	}
	reason := traits.Reason
	if traits.Locality == backend.Unknown {
		if traits.Suspect {
			return Reach{Kind: infrav1.ReachUnknown, Reason: reason}
		}
		if !slices.ContainsFunc(i.modes(class), readWriteMany) {
			return Reach{Kind: infrav1.ReachUnknown, Reason: reason + ", and no StorageProfile offers ReadWriteMany"}
		}
		reason += ", but its StorageProfile offers ReadWriteMany"
	}

	extent := i.Keys.Class(class)
	switch {
	case traits.Locality == backend.SingleZone:
		return i.zonal(class, traits, reason)
	case extent.Zones() != nil || i.leavesZonesOut(extent):
		return i.zonal(class, traits, reason+", and allowedTopologies admits "+extent.String())
	default:
		return Reach{Kind: infrav1.ReachAnywhere, Reason: reason}
	}
}

func (i Infra) zonal(class *storagev1.StorageClass, traits backend.Traits, reason string) Reach {
	extent := i.Keys.Class(class)
	zones := extent.Zones()
	switch {
	case zones != nil && traits.Zones != nil:
		zones = sets.List(sets.New(zones...).Intersection(sets.New(traits.Zones...)))
	case traits.Zones != nil:
		zones = traits.Zones
	case zones == nil:
		zones = i.hostZones(extent.Regions())
	}
	spans := traits.Locality == backend.Stretched || traits.Locality == backend.Anywhere
	return Reach{Kind: infrav1.ReachZonal, Zones: zones, Confined: !spans, Reason: reason}
}

// leavesZonesOut reports whether a class that is limited to some regions has fewer zones than the hosts have.
func (i Infra) leavesZonesOut(extent topology.Extent) bool {
	return len(i.hostZones(extent.Regions())) < len(i.hostZones(nil))
}

// hostZones returns the zones that have a host in one of the regions, or in any region if there are none.
func (i Infra) hostZones(regions []string) []string {
	zones := sets.New[string]()
	for _, labels := range i.Hosts {
		if region, zone := i.Keys.Host(labels); zone != "" && (regions == nil || slices.Contains(regions, region)) {
			zones.Insert(zone)
		}
	}
	return sets.List(zones)
}

// hostKey returns a key of allowedTopologies whose values each name one host, if there is one.
func hostKey(class *storagev1.StorageClass) string {
	for _, term := range class.AllowedTopologies {
		for _, expression := range term.MatchLabelExpressions {
			if topology.NamesHost(expression.Key) {
				return expression.Key
			}
		}
	}
	return ""
}

// modes returns what the StorageProfile of a class offers, the preferred first. It is nil if there is no profile.
func (i Infra) modes(class *storagev1.StorageClass) []cdiv1.ClaimPropertySet {
	for _, profile := range i.Profiles {
		if profile.Name != class.Name {
			continue
		}
		// CDI copies the spec to the status, which a profile that was written by hand still lacks.
		if len(profile.Spec.ClaimPropertySets) > 0 {
			return profile.Spec.ClaimPropertySets
		}
		return append([]cdiv1.ClaimPropertySet{}, profile.Status.ClaimPropertySets...)
	}
	return nil
}

func readWriteMany(set cdiv1.ClaimPropertySet) bool {
	return slices.Contains(set.AccessModes, corev1.ReadWriteMany)
}

// BlocksMigration reports whether a bridged volume of a class keeps its VM from migrating. The bridge leaves modes to CDI.
func (i Infra) BlocksMigration(class *storagev1.StorageClass) bool {
	return !slices.Contains(i.AccessModes(class, nil), corev1.ReadWriteMany)
}

// AccessModes returns those that CDI gives a disk that names none, or nil if that is not known. It takes the first that
// the StorageProfile offers for the volume mode, if there is one.
func (i Infra) AccessModes(class *storagev1.StorageClass, volumeMode *corev1.PersistentVolumeMode) []corev1.PersistentVolumeAccessMode {
	offered := i.modes(class)
	for _, set := range offered {
		if volumeMode == nil || set.VolumeMode != nil && *set.VolumeMode == *volumeMode {
			return set.AccessModes
		}
	}
	switch traits := backend.Of(class); {
	case offered != nil, traits.ReadWriteMany && volumeMode != nil:
		// Most backends share volumes of one mode only.
		return nil
	case traits.ReadWriteMany:
		return []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	case traits.Locality == backend.Unknown:
		return nil
	}
	return []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
}
