package volumes

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reclaim"
)

// Purge settles the volumes and snapshots of a cluster that is being deleted and has no VMs left.
type Purge struct {
	Owner
	Rule reclaim.Rule
}

// Outcome names what a purge deleted and kept.
type Outcome struct {
	Deleted []string
	Kept    map[record.Kept][]string
}

// Run marks what stays and deletes the rest. It can be repeated after a failure, with a new listing.
func (p Purge) Run(ctx context.Context, conn *infracluster.Connection, listing *Listing) (Outcome, error) {
	items := listing.Of(p.Owner)
	kept := p.decide(listing, items)
	outcome := Outcome{Kept: map[record.Kept][]string{}}
	for _, item := range items {
		if why := kept[item]; why != "" {
			if err := p.keep(ctx, conn, item, why); err != nil {
				return outcome, err
			}
			outcome.Kept[why] = append(outcome.Kept[why], item.GetName())
		}
	}
	// A listing lists snapshots last, and they should go before their sources.
	for _, item := range slices.Backward(items) {
		if kept[item] == "" {
			if err := item.Delete(ctx, conn); err != nil {
				return outcome, fmt.Errorf("deleting %s: %w", item.GetName(), err)
			}
			outcome.Deleted = append(outcome.Deleted, item.GetName())
		}
	}
	return outcome, nil
}

func (p Purge) decide(listing *Listing, items []*Item) map[*Item]record.Kept {
	kept, doomed := map[*Item]record.Kept{}, map[*Item]bool{}
	for _, item := range items {
		kept[item] = p.Rule.ReasonToKeep(reclaim.Subject{
			Tenancy: item.Tenancy, Unreadable: item.Unreadable != nil, Provisional: item.Made.Provisional, Listed: len(listing.VMs(item)) > 0,
		})
		doomed[item] = kept[item] == ""
	}
	// A copy that stays keeps its snapshot, which keeps its volume.
	for changed := true; changed; {
		changed = false
		for _, item := range items {
			if doomed[item] && slices.ContainsFunc(listing.Dependents(item), func(dependent *Item) bool { return !doomed[dependent] }) {
				kept[item], doomed[item], changed = record.KeptAsSource, false, true
			}
		}
	}
	return kept
}

// keep also stamps what kubevirt-csi made, which a later cluster with the same labels could otherwise reach.
func (p Purge) keep(ctx context.Context, conn *infracluster.Connection, item *Item, why record.Kept) error {
	if item.Unreadable != nil {
		return nil //nolint:nilerr // It stays, and a record that cannot be read must not be overwritten.
	}
	tenancy := ptr.Deref(item.Tenancy, record.Tenancy{})
	tenancy.Kept = why
	_, err := HandOver(ctx, conn, item.Object, p.Owner, p.Owner, tenancy)
	return err
}
