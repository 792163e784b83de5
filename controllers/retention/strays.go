package retention

import (
	"context"
	"slices"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capi-berth/berth/cloudprovider/volumes"
)

// strayGrace leaves the usual clean-up to the provisioner, which does it unless it crashes.
const strayGrace = 30 * time.Second

// sweep deletes the volumes whose claim was deleted while they were being made. The provisioner keeps those only in memory,
// so after its crash nothing else would.
func (p *pass) sweep(ctx context.Context, items []*volumes.Item, cached *view) error {
	var strays []*volumes.Item
	for _, item := range items {
		if p.isStray(item, cached) && !p.report.Before(item.GetCreationTimestamp().Add(strayGrace)) {
			strays = append(strays, item)
		}
	}
	if len(strays) == 0 {
		return nil
	}
	live, err := p.lookLive(ctx, strays)
	if err != nil {
		return err
	}
	listing, err := volumes.List(ctx, p.infra.Connection)
	if err != nil {
		return err
	}
	for _, item := range slices.DeleteFunc(strays, func(item *volumes.Item) bool {
		return !p.isStray(item, live) || len(listing.VMs(item)) > 0 || len(listing.Dependents(item)) > 0
	}) {
		if err := item.Delete(ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx, "cause", "its tenant never got it")), p.infra.Connection); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) isStray(item *volumes.Item, tenant *view) bool {
	claim, named := p.owner.ClaimOf(item.GetName())
	return named && item.NeverUsed() && tenant.claims[claim] == nil && tenant.of(item).volume == nil
}
