package retention

import (
	"context"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reclaim"
)

// leftOrphans is a counter because nothing leads the manager to these volumes again: even the credential may go with the Cluster.
var leftOrphans = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
	Name: "berth_deleted_cluster_orphans_total",
	Help: "Volumes and snapshots that deleted Clusters left behind, and that were not kept on purpose.",
})

func countLeftOrphans(outcome volumes.Outcome) {
	leftOrphans.Add(float64(len(outcome.Kept[record.KeptAsUnknown]) + len(outcome.Kept[record.KeptInUse])))
}

// countOrphans takes items whose records are up to date. It sees only tenants' VMs, and keeps the last count while it cannot.
func (p *pass) countOrphans(ctx context.Context, items []*volumes.Item) error {
	var orphans []*volumes.Item
	for _, item := range items {
		if p.isAbandoned(item) {
			orphans = append(orphans, item)
		}
	}
	if len(orphans) > 0 {
		plug, err := volumes.Plugger(p.infra.Connection, p.owner.Cluster())
		if err != nil {
			return err
		}
		users, err := plug.WatchUsers(ctx, p.infra)
		if err != nil {
			return problem.Transient(err)
		}
		orphans = slices.DeleteFunc(orphans, func(item *volumes.Item) bool { return !item.Snapshot && len(users[item.GetName()]) > 0 })
	}
	p.bridge.Status.Orphans = int32(len(orphans))
	return nil
}

func (p *pass) isAbandoned(item *volumes.Item) bool {
	t := item.Tenancy
	if t == nil || item.Unreadable != nil || t.Move != nil || t.Use != record.UseNone || reclaim.Retained(*t) {
		return false
	}
	return t.Policy != "" || !p.report.Before(item.GetCreationTimestamp().Add(reclaim.NewFor))
}
