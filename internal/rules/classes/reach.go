// Package classes decides which infra StorageClasses a tenant gets, and what they look like there.
package classes

import (
	"maps"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/backend"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Infra is what is known of the infra cluster.
type Infra struct {
	Classes  []storagev1.StorageClass
	Profiles []cdiv1.StorageProfile
	Hosts    topology.Hosts
	// HostsUnread says that hosts exist but were not looked at, as in a plan made from files. A zonal class that lists no
	// zones is then reported with none, rather than withheld.
	HostsUnread bool
	// Workers are the tenant's. They matter only where NeedsWorkers says so.
	Workers topology.Workers
}

// Reach says how far the volumes of one class reach.
type Reach struct {
	Kind infrav1.Reach
	// Places are where a worker may use a Zonal class. They are empty if neither the class nor the hosts tell.
	Places topology.Places
	// Confined says that each volume of a Zonal class is usable in only one of its places.
	Confined bool
	// PartOfZone marks an Unknown reach whose cause is that a worker could move to a host that the class does not admit.
	PartOfZone bool
	// Reason explains Kind, as a clause with no full stop.
	Reason string
}

// NeedsWorkers reports whether some class admits only part of a zone.
func (i Infra) NeedsWorkers() bool {
	return slices.ContainsFunc(i.Classes, func(class storagev1.StorageClass) bool { return i.judge(&class).needsWorkers() })
}

// Reach returns the reach of a class, which need not be among i.Classes. The operator's overrides go first.
func (i Infra) Reach(class *storagev1.StorageClass, overrides []infrav1.ClassOverride) Reach {
	return i.judge(class).reach(overrideOf(overrides, class.Name))
}

func overrideOf(overrides []infrav1.ClassOverride, class string) infrav1.ClassOverride {
	for _, override := range overrides {
		if string(override.InfraClass) == class {
			return override
		}
	}
	return infrav1.ClassOverride{}
}

// judgement is one class among the hosts.
type judgement struct {
	Infra
	class  *storagev1.StorageClass
	traits backend.Traits
	scope  topology.Scope
	// The class admits every host of the whole places, and only some of the partial ones.
	whole, partial topology.Places
}

func (i Infra) judge(class *storagev1.StorageClass) judgement {
	j := judgement{Infra: i, class: class, traits: backend.Of(class), scope: i.Hosts.Class(class)}
	grain := topology.ByRegion
	if j.confined() && j.traits.Locality != backend.SingleRegion {
		grain = topology.ByZone
	}
	j.whole, j.partial = j.scope.Cover(grain)
	return j
}

func (j judgement) needsWorkers() bool {
	return len(j.partial) > 0 && j.traits.Locality != backend.NodeLocal && j.hostKey() == ""
}

// confined is true unless each volume is known to reach every host of its class.
func (j judgement) confined() bool {
	return j.traits.Locality != backend.Stretched && j.traits.Locality != backend.Anywhere
}

// zoneBound is true if a volume's zone matters even where the class admits every host that a worker may run on.
func (j judgement) zoneBound() bool {
	return j.traits.Locality == backend.SingleZone || j.scope.Named.Zones() != nil ||
		j.traits.Locality == backend.SingleRegion && (j.Hosts.SeveralRegions() || !j.Hosts.Known())
}

func (j judgement) reach(override infrav1.ClassOverride) Reach {
	const reason = "the StorageBridge overrides its reach"
	switch override.Reach {
	case "":
		return j.derive()
	case infrav1.ReachZonal:
		places := slices.Concat(j.whole, j.partial).Named()
		if len(override.Zones) > 0 {
			// The regions stay where the class has one for each of the zones.
			listed := topology.Stored(nil, override.Zones).WithoutRegions()
			if places = listed.Intersect(places); len(places.Zones()) < len(listed) {
				places = listed
			}
		}
		return j.zonal(places, reason)
	default:
		return Reach{Kind: override.Reach, Reason: reason}
	}
}

func (j judgement) derive() Reach {
	reason := j.traits.Reason
	switch key := j.hostKey(); {
	case j.traits.Locality == backend.NodeLocal:
		return Reach{Kind: infrav1.ReachNodeLocal, Reason: reason}
	case key != "":
		return Reach{Kind: infrav1.ReachNodeLocal, Reason: "allowedTopologies pins the class to single hosts by " + key}
	case j.traits.Suspect:
		return Reach{Kind: infrav1.ReachUnknown, Reason: reason}
	case j.traits.Locality == backend.Unknown && !slices.ContainsFunc(j.modes(j.class), readWriteMany):
		return Reach{Kind: infrav1.ReachUnknown, Reason: reason + ", and no StorageProfile offers ReadWriteMany"}
	case j.traits.Locality == backend.Unknown:
		reason += ", but its StorageProfile offers ReadWriteMany"
	}

	if !j.scope.Unlimited() {
		reason += ", and the class admits " + j.scope.String()
	}
	everyHost := j.scope.Unlimited() || j.Hosts.Known() && len(j.scope.Admitted()) == len(j.Hosts.Nodes)
	switch {
	case len(j.scope.OtherKeys) > 0 && !j.Hosts.Known():
		return Reach{Kind: infrav1.ReachUnknown, Reason: reason}
	case everyHost && !j.zoneBound():
		return Reach{Kind: infrav1.ReachAnywhere, Reason: reason}
	case len(j.partial) > 0:
		return j.amongWorkers(reason)
	}
	return j.zonal(j.whole, reason)
}

// amongWorkers judges a class that admits only part of some zone. That zone counts if its workers stay on that part.
func (j judgement) amongWorkers(reason string) Reach {
	places, left := slices.Clone(j.whole), topology.Places{}
	for _, p := range j.partial {
		if p != (topology.Place{}) && j.Workers.HeldTo(j.scope, p) {
			places = append(places, p)
		} else {
			left = append(left, p)
		}
	}
	servesAll := !slices.ContainsFunc(slices.Collect(maps.Keys(j.Workers)), func(p topology.Place) bool { return !places.Contain(p) })
	if !servesAll && !j.zoneBound() && j.Workers.HeldTo(j.scope, topology.Place{}) {
		return Reach{Kind: infrav1.ReachAnywhere, Reason: reason + ", and every worker is held to those hosts"}
	}
	if len(left) == 0 {
		return j.zonal(places, reason+", and the workers there are held to those hosts")
	}
	reason += ", but only some hosts"
	if named := left.Named(); len(named) > 0 {
		reason += " of " + named.String()
	}
	// A provisioner that is not told the worker's host could choose one that was left out.
	if len(places) == 0 || j.confined() && !topology.BindsLate(j.class) {
		return Reach{Kind: infrav1.ReachUnknown, PartOfZone: true, Reason: reason}
	}
	return j.zonal(places, reason)
}

func (j judgement) zonal(places topology.Places, reason string) Reach {
	return Reach{Kind: infrav1.ReachZonal, Places: places.Named(), Confined: j.confined(), Reason: reason}
}

// hostKey returns a key of allowedTopologies whose values each name one host, if there is one.
func (j judgement) hostKey() string {
	if i := slices.IndexFunc(j.scope.OtherKeys, topology.NamesHost); i >= 0 {
		return j.scope.OtherKeys[i]
	}
	return ""
}

// zonesAndRegions returns those of a Zonal class for a person, which the hosts may tell where its places do not.
func (j judgement) zonesAndRegions(places topology.Places) (zones, regions []string) {
	regions = places.Regions()
	if len(regions) == 0 {
		regions = j.scope.Regions()
	}
	return slices.Concat(places, places.Intersect(j.Hosts.Places())).Zones(), regions
}
