package doctor

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
