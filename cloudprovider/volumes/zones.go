package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Demand says where the tenant wants a new volume. The zero value leaves it open.
type Demand struct {
	// Stated is true if the tenant named its workers' topology, even if that has no zones.
	Stated bool
	// Zones are those of the workers, with the selected worker's first.
	Zones []string
}

// among returns the most wanted of some zones, or "". No zones stand for all.
func (d Demand) among(zones []string) string {
	if !d.Stated && len(zones) == 1 {
		return zones[0]
	}
	for _, zone := range d.Zones {
		if len(zones) == 0 || slices.Contains(zones, zone) {
			return zone
		}
	}
	return ""
}

func (d Demand) unmet(what string, zones []string) error {
	where := "confined to a zone"
	if len(zones) > 0 {
		where = "confined to " + strings.Join(zones, ", ")
	}
	if len(d.Zones) == 0 {
		return fmt.Errorf("%w: %s is %s, and the worker has no zone; use a class that reaches anywhere, "+
			"or give the workers a failure domain", ErrTopology, what, where)
	}
	return fmt.Errorf("%w: %s is %s, and the workers are in %s", ErrTopology, what, where, strings.Join(d.Zones, ", "))
}

// whereabouts is what an infra claim tells of where it can be used.
type whereabouts struct {
	// known is false of a bound claim whose PersistentVolume may not be read.
	bound, known bool
	// zones is empty if they are not limited.
	zones []string
	// byHost says that the volume names no zones, only hosts that happen to be in some.
	byHost bool
	// everyZone says that no host is outside zones.
	everyZone bool
	// oneHost says that of several hosts for VMs, a single one reaches it.
	oneHost bool
}

func (s *Store) locate(ctx context.Context, claim *corev1.PersistentVolumeClaim, keys topology.Keys) (whereabouts, error) {
	if claim.Status.Phase != corev1.ClaimBound {
		return whereabouts{}, nil
	}
	return infracluster.Read(ctx, s.conn, func(infra *infracluster.Access) (whereabouts, error) {
		pv, err := optional(infra.Volumes().Fetch(ctx, claim.Spec.VolumeName))
		if pv == nil || pv.Spec.NodeAffinity == nil {
			return whereabouts{bound: true, known: pv != nil}, err
		}
		hosts, err := readHosts(ctx, infra)
		all, reached := sets.New[string](), sets.New[string]()
		for _, host := range hosts {
			if _, zone := keys.Host(host.Labels); zone != "" {
				all.Insert(zone)
				if reaches(pv, host) {
					reached.Insert(zone)
				}
			}
		}
		at := whereabouts{bound: true, known: true, zones: keys.Volume(pv).Zones(), everyZone: len(all) > 0 && reached.Equal(all)}
		at.oneHost = onOneHost(pv, hosts)
		if at.zones == nil {
			at.zones, at.byHost = sets.List(reached), true
		}
		return at, err
	})
}

func reaches(pv *corev1.PersistentVolume, host *corev1.Node) bool {
	if pv.Spec.NodeAffinity == nil || pv.Spec.NodeAffinity.Required == nil {
		return true
	}
	// The error is about terms that cannot be parsed, which match nothing.
	matches, _ := corev1helpers.MatchNodeSelectorTerms(host, pv.Spec.NodeAffinity.Required)
	return matches
}

// promise returns the zones of a volume that has none yet. Its first attachment binds it, and the tenant's scheduler
// keeps that within the promised zone.
func promise(class Class, demand Demand) ([]string, error) {
	if class.Kind == infrav1.ReachAnywhere {
		return nil, nil
	}
	if zone := demand.among(class.Zones); zone != "" {
		return []string{zone}, nil
	}
	if class.Kind == infrav1.ReachZonal || len(demand.Zones) > 0 {
		return nil, demand.unmet("class "+class.Name, class.Zones)
	}
	return nil, nil
}

// tenantZones returns the zones of a bound volume, for the tenant's PersistentVolume. None means no limit.
func tenantZones(class Class, at whereabouts, demand Demand) ([]string, error) {
	zonal := class.Kind == infrav1.ReachZonal
	var zones []string
	switch {
	case at.everyZone && class.Kind == infrav1.ReachAnywhere, at.byHost && !zonal && len(demand.Zones) == 0:
		return nil, nil
	case len(at.zones) > 0:
		zones = at.zones
	case !zonal:
		return nil, nil
	case !at.known && class.Confined && len(class.Zones) != 1:
		return nil, fmt.Errorf("%w: class %s chooses the zone itself, and the bridge cannot see which; "+
			"let its infra credential get persistentvolumes", ErrPrecondition, class.Name)
	case len(class.Zones) == 0:
		return promise(class, demand)
	default:
		zones = class.Zones
	}
	if demand.Stated && demand.among(zones) == "" {
		return nil, demand.unmet("the infra volume", zones)
	}
	return zones, nil
}
