package gauges

import (
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/conditions"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

var (
	bridges         = describe("berth_cluster_bridges", "StorageBridges. More than one is a mistake.")
	bridgesNotReady = describe("berth_cluster_bridges_not_ready", "StorageBridges that are not Ready.")
	usedBytes       = describe("berth_cluster_storage_used_bytes", "The sum of the sizes of the tenant's volumes.")
	limitBytes      = describe("berth_cluster_storage_limit_bytes", "The StorageBridge's limit on that sum, if it has one.")
	// A series for each class would let whoever writes the limits choose how many there are.
	limitUsed = describe("berth_cluster_limit_used_ratio", "The used share of the fullest limit on a resource, of the whole or of one class.", "resource")
	orphans   = describe("berth_cluster_orphaned_volumes", "Volumes and snapshots that the tenant no longer has, and that were not kept on purpose.")
)

// resources read one figure of some amounts, which is false if it is not set.
var resources = map[string]func(infrav1.Amounts) (float64, bool){
	"storage":   storage,
	"volumes":   func(a infrav1.Amounts) (float64, bool) { return number(a.Volumes) },
	"snapshots": func(a infrav1.Amounts) (float64, bool) { return number(a.Snapshots) },
}

func storage(a infrav1.Amounts) (float64, bool) {
	// A negative quantity stands for one that was refused.
	if a.Storage == nil || a.Storage.Sign() < 0 {
		return 0, false
	}
	return a.Storage.AsApproximateFloat64(), true
}

func number(n *int32) (float64, bool) {
	if n == nil {
		return 0, false
	}
	return float64(*n), true
}

func (c *cluster) reportBridges() {
	var notReady tally
	for _, bridge := range c.bridges {
		notReady.addUnlessReady(bridge)
	}
	c.gauge(bridges, float64(len(c.bridges)))
	c.gauge(bridgesNotReady, float64(notReady.count))
	c.reportWait("bridge", notReady)

	bridge := c.servingBridge()
	if bridge == nil {
		return
	}
	used, counted := storage(bridge.Status.Usage.Amounts)
	if !counted {
		return
	}
	c.gauge(usedBytes, used)
	c.gauge(orphans, float64(bridge.Status.Orphans))
	if limit, limited := storage(bridge.Spec.Limits.Amounts); limited {
		c.gauge(limitBytes, limit)
	}
	for name, resource := range resources {
		if shares := usedShares(bridge, resource); len(shares) > 0 {
			c.gauge(limitUsed, slices.Max(shares), name)
		}
	}
}

// servingBridge returns the bridge that runs the cluster's driver, or nil.
func (c *cluster) servingBridge() (serving *infrav1.StorageBridge) {
	for _, bridge := range c.bridges {
		claimed := bridge.Annotations[infrav1.ClusterID] != "" && conditions.GetReason(bridge, clusterv1.ReadyCondition) != infrav1.ReasonDuplicateBridge
		if claimed && (serving == nil || bridge.Name < serving.Name) {
			serving = bridge
		}
	}
	return serving
}

// usedShares has an entry for each limit on a resource. One of zero forbids the resource, and is not full while nothing is used.
func usedShares(bridge *infrav1.StorageBridge, resource func(infrav1.Amounts) (float64, bool)) (shares []float64) {
	add := func(usage, limits infrav1.Amounts) {
		if limit, limited := resource(limits); limited {
			used, _ := resource(usage)
			shares = append(shares, used/max(limit, 1))
		}
	}
	add(bridge.Status.Usage.Amounts, bridge.Spec.Limits.Amounts)
	usage := map[infrav1.ClassName]infrav1.Amounts{}
	for _, class := range bridge.Status.Usage.Classes {
		usage[class.InfraClass] = class.Amounts
	}
	for _, class := range bridge.Spec.Limits.Classes {
		add(usage[class.InfraClass], class.Amounts)
	}
	return shares
}
