package doctor

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/site"
)

// sites returns the site of every cluster, and of every other object with a credential of its own. Bridges come last, as
// their credentials need fewer permissions.
func (o *objects) sites(options Options) (sites []site.Site) {
	own := func(s site.Site, _ error) {
		if s.SecretRef != nil {
			sites = append(sites, s)
		}
	}
	for i, cluster := range o.clusters.Items {
		sites = append(sites, site.Parents{InfraCluster: &o.clusters.Items[i]}.Default(cluster.Namespace))
	}
	// Before the first cluster, the management cluster is the likely infra cluster.
	if len(sites) == 0 && !options.Policy.RemoteOnly {
		sites = append(sites, site.Parents{}.Default(cmp.Or(options.Namespace, metav1.NamespaceDefault)))
	}
	for i := range o.machines.Items {
		ways, err := site.Parents{}.OfMachine(&o.machines.Items[i])
		own(ways[0], err)
	}
	for i := range o.templates.Items {
		own(site.Parents{}.OfTemplate(&o.templates.Items[i]))
	}
	for i := range o.bridges.Items {
		own(site.Parents{}.OfBridge(&o.bridges.Items[i], nil))
	}
	return sites
}

// bridgesThrough returns the bridges of the infra cluster that a credential reaches, be it their own or their cluster's.
func (o *objects) bridgesThrough(credential string) (bridges []*infrav1.StorageBridge) {
	parents := map[*infrav1.StorageBridge]site.Parents{}
	for _, c := range o.byCluster() {
		for _, bridge := range c.bridges {
			parents[bridge] = c.parents()
		}
	}
	for i := range o.bridges.Items {
		bridge := &o.bridges.Items[i]
		own, _ := parents[bridge].OfBridge(bridge, nil)
		if own.Credential() == credential || parents[bridge].InfraCluster != nil && parents[bridge].Default(bridge.Namespace).Credential() == credential {
			bridges = append(bridges, bridge)
		}
	}
	return bridges
}
