// Package gauges serves the state of each cluster as metrics. It works them out from the manager's caches when it is scraped, so
// it makes no request, and nothing can be left over from a cluster that is gone or lost in a restart.
//
// A cluster has a fixed number of series, and the only text in their labels that anybody else chooses is its name.
package gauges

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/site"
)

// scrapeTimeout is under Prometheus' own. The caches are full, so it is never reached.
const scrapeTimeout = 5 * time.Second

// descriptions lists every gauge, each of which adds itself.
var descriptions []*prometheus.Desc

func describe(name, help string, labels ...string) *prometheus.Desc {
	description := prometheus.NewDesc(name, help, append([]string{"namespace", "cluster"}, labels...), nil)
	descriptions = append(descriptions, description)
	return description
}

type collector struct {
	controllers.Shared
	Options
	// objects is the manager's cache. issued has the Secrets that bridges made, and held the infra credentials in use.
	objects, issued, held client.Reader

	mu sync.Mutex
	// validities are those that the last scrape needed.
	validities validities
}

// cluster is one Cluster during a scrape. Its objects are shared with the cache.
type cluster struct {
	*clusterv1.Cluster
	machines []*infrav1.KubevirtMachine
	bridges  []*infrav1.StorageBridge

	now time.Time
	out chan<- prometheus.Metric
}

func (c *cluster) gauge(description *prometheus.Desc, value float64, labels ...string) {
	c.out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, append([]string{c.Namespace, c.Name}, labels...)...)
}

func (*collector) Describe(out chan<- *prometheus.Desc) {
	for _, description := range descriptions {
		out <- description
	}
}

// Collect fails the scrape if a cache cannot be read, as a missing series would pass for a cluster that is gone.
func (c *collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	if err := c.collect(ctx, out); err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
	}
}

func (c *collector) collect(ctx context.Context, out chan<- prometheus.Metric) error {
	clusters, err := c.list(ctx)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.validities.forgetUnused()
	for _, cluster := range clusters {
		if cluster.Spec.InfrastructureRef.Kind != infrav1.ClusterKind && len(cluster.machines)+len(cluster.bridges) == 0 {
			continue // It is another provider's.
		}
		cluster.now, cluster.out = c.Clock.Now(), out
		if c.Machines {
			cluster.reportMachines()
		}
		if c.Bridges {
			cluster.reportBridges()
		}
		cluster.reportInfra()
		if err := c.reportCredentials(ctx, cluster); err != nil {
			return err
		}
	}
	return nil
}

// list leaves out objects that name no existing Cluster, as a team could invent any number of names.
func (c *collector) list(ctx context.Context) (map[client.ObjectKey]*cluster, error) {
	var (
		all      clusterv1.ClusterList
		machines infrav1.KubevirtMachineList
		bridges  infrav1.StorageBridgeList
	)
	for list, wanted := range map[client.ObjectList]bool{&all: true, &machines: c.Machines, &bridges: c.Bridges} {
		if wanted {
			if err := c.objects.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
				return nil, err
			}
		}
	}
	clusters := make(map[client.ObjectKey]*cluster, len(all.Items))
	for i := range all.Items {
		if obj := &all.Items[i]; !c.Skips(obj) {
			clusters[client.ObjectKeyFromObject(obj)] = &cluster{Cluster: obj}
		}
	}
	for i := range machines.Items {
		machine := &machines.Items[i]
		of := clusters[client.ObjectKey{Namespace: machine.Namespace, Name: site.ClusterName(machine)}]
		if of != nil && !c.Skips(machine) && !annotations.IsExternallyManaged(machine) {
			of.machines = append(of.machines, machine)
		}
	}
	for i := range bridges.Items {
		bridge := &bridges.Items[i]
		if of := clusters[client.ObjectKey{Namespace: bridge.Namespace, Name: bridge.Spec.ClusterName}]; of != nil && !c.Skips(bridge) {
			of.bridges = append(of.bridges, bridge)
		}
	}
	return clusters, nil
}
