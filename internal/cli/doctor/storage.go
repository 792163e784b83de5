package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/classes"
)

// checkClasses counts what any of the bridges could offer. Before the first cluster, one with defaults is likely to come.
func (e *examination) checkClasses(ctx context.Context, infra *infracluster.Access, bridges []*infrav1.StorageBridge, fresh bool) error {
	found, err := volumes.ReadCatalog(ctx, infra, e.Keys)
	if err != nil {
		return err
	}
	offered := classes.Select(infrav1.StorageBridgeSpec{}, found.Infra, nil).Classes
	for _, bridge := range bridges {
		// Its status also has the classes that only the places of its workers allow.
		offered = slices.Concat(offered, classes.Select(infrav1.StorageBridgeSpec{Overrides: bridge.Spec.Overrides}, found.Infra, nil).Classes, bridge.Status.Classes)
	}
	var following int
	for _, class := range found.Classes {
		if slices.ContainsFunc(offered, func(c infrav1.PropagatedClass) bool { return c.InfraClass == class.Name && !c.Fallback }) {
			following++
		}
	}
	switch {
	case following > 0:
		e.fine("%d of %d StorageClasses can follow a migrating VM", following, len(found.Classes))
	case len(bridges) == 0 && !fresh:
		e.fine("no StorageClass can follow a migrating VM, and no StorageBridge asks for one")
	default:
		e.found(Broken, "no StorageClass can follow a migrating VM",
			"add a class on remote storage, or give one its reach in a StorageBridge's spec.overrides; `berth plan` says why each is withheld")
	}
	return nil
}

func (e *examination) checkHosts(ctx context.Context, infra *infracluster.Access) error {
	found, err := volumes.ReadCatalog(ctx, infra, e.Keys)
	if err != nil {
		return err
	}
	if _, err := infra.Hosts().List(ctx, labels.Nothing()); err != nil {
		return err
	}
	hosts := found.Hosts
	zones, before := sets.New[string](), len(e.findings)
	var unlabelled []string
	for _, host := range hosts.Nodes {
		if zone := hosts.Place(host).Zone; zone != "" {
			zones.Insert(zone)
		} else {
			unlabelled = append(unlabelled, host.Name)
		}
	}
	const remedy = "label the hosts with " + corev1.LabelTopologyZone + ", or name their own key in --zone-keys, both of the manager and of doctor"
	if len(unlabelled) > 0 && zones.Len() > 0 { // An infra cluster may do without zones.
		e.found(Warning, "these hosts have no zone, so no zonal machine runs on them: "+strings.Join(unlabelled, ", "), remedy)
	}
	for i := range found.Classes {
		if hostless := sets.New(hosts.Class(&found.Classes[i]).Zones()...).Difference(zones); hostless.Len() > 0 {
			e.found(Warning, fmt.Sprintf("class %s names zones that have no host: %s", found.Classes[i].Name, strings.Join(sets.List(hostless), ", ")),
				"add a host there, or leave the class unused; only if hosts are there already, "+remedy)
		}
	}
	if len(e.findings) == before {
		e.fine("%d hosts are in %d zones", len(hosts.Nodes), zones.Len())
	}
	return nil
}
