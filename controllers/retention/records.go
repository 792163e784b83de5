package retention

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reclaim"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// confirmRetry is soon, as the tenant of a deleted Cluster does not last.
const confirmRetry = 2 * time.Second

func (p *pass) rule() reclaim.Rule {
	// A cluster that outlives its bridge keeps every volume, as nobody follows their policies.
	abandoned := p.bridge.DeletionTimestamp != nil && p.cluster.DeletionTimestamp == nil
	return reclaim.Rule{
		ClusterID: p.owner.ClusterID, KeepAll: abandoned || p.bridge.Spec.OnClusterDeletion == infrav1.ClusterDeletionKeepAll,
		Deletion: ptr.Deref(p.cluster.DeletionTimestamp, metav1.Time{}),
	}
}

// follow keeps the records of a cluster that is not being deleted up to date.
func (p *pass) follow(ctx context.Context) error {
	items, err := p.watched(ctx)
	if err == nil {
		p.bridge.Status.Usage = p.owner.Usage(items).Amounts()
	}
	if err == nil && len(items) > 0 {
		var seen *view
		if seen, err = p.lookCached(ctx, items); err == nil {
			err = p.note(ctx, items, seen, false)
		} else if problem.As(err) != nil && !tenants.Away(err) || p.failsProbes() {
			// The tenant may change a policy meanwhile.
			err = errors.Join(err, p.write(ctx, items, func(_ *volumes.Item, t *record.Tenancy) { t.Disposable = false }))
		}
		if err == nil {
			err = p.finish(ctx, items, seen)
		}
		if err == nil {
			err = p.sweep(ctx, items, seen)
		}
	}
	if err == nil {
		err = p.countOrphans(ctx, items)
	}
	for _, item := range items {
		err = cmp.Or(err, item.RecordExport(ctx, p.infra))
	}
	for _, item := range items {
		if err == nil && item.Unreadable != nil {
			err = problem.Stalled(infrav1.ReasonInvalidRecord, "%v; it is left as it is, and deleting the Cluster keeps it", item.Unreadable)
		}
	}
	return err
}

// finish mends the volumes that the tenant was given while they stayed provisional. Such a volume is never attached, and
// with a PersistentVolume in place the provisioner does not ask for it again.
func (p *pass) finish(ctx context.Context, items []*volumes.Item, seen *view) (first error) {
	for _, item := range items {
		if pv := seen.of(item).volume; pv != nil && item.Made.Provisional && item.Unreadable == nil {
			first = cmp.Or(first, client.IgnoreNotFound(item.Finish(ctx, p.infra.Connection, topology.Hosts{}.Volume(pv).Places())))
		}
	}
	return first
}

func (p *pass) watched(ctx context.Context) ([]*volumes.Item, error) {
	if err := p.connect(ctx); err != nil {
		return nil, err
	}
	return p.owner.Watched(ctx, p.infra)
}

func (p *pass) failsProbes() bool {
	return p.Tenants.FailsProbes(client.ObjectKeyFromObject(p.cluster))
}

// confirm records the policies that hold now that the Cluster is being deleted. It does so at once and on the volumes,
// because the tenant is about to go and the manager may restart. A tenant that cannot be read is no error.
//
// A tenant that has answered and now fails its probes is asked only for the last word, so that it does not hold up every pass.
func (p *pass) confirm(ctx context.Context, items []*volumes.Item, lastWord bool) error {
	if len(items) == 0 {
		return nil
	}
	answered := slices.ContainsFunc(items, func(item *volumes.Item) bool {
		return item.Tenancy != nil && item.Tenancy.ConfirmedFor.Equal(p.cluster.DeletionTimestamp)
	})
	watched, err := p.lookCached(ctx, items)
	if lastWord || !answered || !p.failsProbes() {
		var answer *view
		if answer, err = p.lookLive(ctx, items); err == nil {
			return p.note(ctx, items, answer, true)
		}
	}
	ctrl.LoggerFrom(ctx).V(1).Info("The tenant does not answer, so only policies that were confirmed earlier count", "cause", err)
	if !answered {
		p.report.RevisitIn(confirmRetry)
	}
	if watched == nil {
		return nil
	}
	return p.note(ctx, items, watched, false)
}

// write lets change edit each record that is this controller's to edit. One that fails holds up no other.
func (p *pass) write(ctx context.Context, items []*volumes.Item, change func(*volumes.Item, *record.Tenancy)) (first error) {
	for _, item := range items {
		t := ptr.Deref(item.Tenancy, record.Tenancy{})
		if item.Unreadable != nil || t.Move != nil {
			continue
		}
		t.Cluster = p.owner.Cluster()
		if change(item, &t); item.Made.Provisional && t.Policy == "" {
			continue
		}
		first = cmp.Or(first, client.IgnoreNotFound(item.Record(ctx, p.infra.Connection, t)))
	}
	return first
}

// note records what the tenant showed. A PersistentVolume or claim that is gone stays as it was last seen.
func (p *pass) note(ctx context.Context, items []*volumes.Item, tenant *view, live bool) error {
	return p.write(ctx, items, func(item *volumes.Item, t *record.Tenancy) {
		seen := tenant.of(item)
		*t = p.rule().Note(*t, reclaim.Sighting{Policy: seen.policy, Use: seen.use, Live: live})
		if seen.volume != nil {
			t.Volume = record.PersistentVolumeOf(seen.volume)
		}
		if seen.claim != nil {
			t.Claim = record.ClaimOf(seen.claim)
		}
	})
}
