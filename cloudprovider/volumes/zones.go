package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Demand says where the tenant wants a new volume. The zero value leaves it open.
type Demand struct {
	// Stated is true if the tenant named its workers' topology, even if that has no places.
	Stated bool
	// Places are those of the workers, with the selected worker's first.
	Places topology.Places
}

// among returns the most wanted of some places, or none. No places stand for any zone.
func (d Demand) among(places topology.Places) topology.Places {
	if !d.Stated && len(places) == 1 {
		return places
	}
	for _, wanted := range d.Places {
		if len(places) == 0 && wanted.Zone != "" {
			return topology.Places{{Zone: wanted.Zone}}
		}
		if i := slices.IndexFunc(places, func(p topology.Place) bool { return topology.Within(wanted, p) }); i >= 0 {
			return topology.Places{{Region: places[i].Region, Zone: cmp.Or(places[i].Zone, wanted.Zone)}}
		}
	}
	return nil
}

func (d Demand) zoned() bool { return len(d.Places.Zones()) > 0 }

func (d Demand) unmet(what string, places topology.Places) error {
	where := "confined to " + cmp.Or(places.String(), "a zone")
	if !d.zoned() {
		return fmt.Errorf("%w: %s is %s, and the worker has no zone; use a class that reaches anywhere, "+
			"or give the workers a failure domain", ErrTopology, what, where)
	}
	workers := d.Places
	if len(places.Regions()) == 0 {
		workers = workers.WithoutRegions()
	}
	return fmt.Errorf("%w: %s is %s, and the workers are in %s", ErrTopology, what, where, workers)
}

// location is what an infra claim tells of where it can be used.
type location struct {
	// known is false of a bound claim whose PersistentVolume may not be read.
	bound, known bool
	// places is empty if they are not limited. They name regions only where the hosts lie in several.
	places topology.Places
	// named are the places as the volume's affinity has them.
	named topology.Places
	// byHost says that the volume names no places, only hosts that happen to be in some.
	byHost bool
	// everyPlace says that no host is outside places.
	everyPlace bool
	// oneHost says that of several hosts, a single one reaches it.
	oneHost bool
}

func (s *Store) locate(ctx context.Context, claim *corev1.PersistentVolumeClaim, keys topology.Keys) (location, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return location{}, nil
	}
	return infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (location, error) {
		pv, err := optional(infra.Volumes().Fetch(ctx, claim.Spec.VolumeName))
		if pv == nil || pv.Spec.NodeAffinity == nil {
			return location{bound: true, known: pv != nil}, err
		}
		hosts, err := vms.ReadHosts(ctx, infra, keys)
		return locationOf(hosts, pv), err
	})
}

func locationOf(hosts topology.Hosts, pv *corev1.PersistentVolume) location {
	scope := hosts.Volume(pv)
	var reached topology.Places
	for _, host := range scope.Admitted() {
		reached = append(reached, hosts.Place(host))
	}
	at := location{bound: true, known: true, named: scope.Named.Places(), oneHost: len(reached) == 1 && len(hosts.Nodes) > 1}
	all, reached := hosts.Places().Named(), reached.Named()
	if at.places = at.named; !hosts.SeveralRegions() {
		all, reached, at.places = all.WithoutRegions(), reached.WithoutRegions(), topology.Stored(nil, scope.Named.Zones())
	} else if inRegions := at.places.Intersect(reached); scope.Named.Regions() == nil && len(inRegions) > 0 {
		at.places = inRegions
	}
	at.everyPlace = len(all) > 0 && slices.Equal(all, reached)
	if at.places == nil {
		at.places, at.byHost = reached, true
	}
	return at
}

// promise returns the place of a volume that has none yet. Its first attachment binds it, and the tenant's scheduler
// keeps that within the promised place.
func promise(class Class, demand Demand) (topology.Places, error) {
	if class.Kind == infrav1.ReachAnywhere {
		return nil, nil
	}
	if place := demand.among(class.Places); place != nil {
		return place, nil
	}
	if class.Kind == infrav1.ReachZonal || demand.zoned() {
		return nil, demand.unmet("class "+class.Name, class.Places)
	}
	return nil, nil
}

// tenantPlaces returns the places of a bound volume, for the tenant's PersistentVolume. None means no limit.
func tenantPlaces(class Class, at location, demand Demand) (topology.Places, error) {
	zonal := class.Kind == infrav1.ReachZonal
	var places topology.Places
	switch {
	case at.everyPlace && class.Kind == infrav1.ReachAnywhere, at.byHost && !zonal && !demand.zoned():
		return nil, nil
	case len(at.places) > 0:
		if len(class.Places.Regions()) > 0 && len(at.places.Regions()) == 0 && len(at.named) > 0 {
			at.places = at.named
		}
		// The class may know the region, or that a zone has hosts which do not reach the volume.
		if places = at.places.Intersect(class.Places); len(places) == 0 {
			places = at.places
		}
	case !zonal:
		return nil, nil
	case !at.known && class.Confined && len(class.Places) != 1:
		return nil, fmt.Errorf("%w: class %s chooses the zone itself, and the bridge cannot see which; "+
			"let its infra credential get persistentvolumes", ErrPrecondition, class.Name)
	case len(class.Places) == 0:
		return promise(class, demand)
	default:
		places = class.Places
	}
	if demand.Stated && demand.among(places) == nil {
		return nil, demand.unmet("the infra volume", places)
	}
	return places, nil
}
