package retention

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/topology"
)

// probeGap is the most that passes between two probes of a healthy tenant: their interval and their timeout.
const probeGap = 15 * time.Second

// follow keeps the records of a cluster that is not being deleted up to date.
func (p *pass) follow(ctx context.Context) error {
	items, err := p.watched(ctx)
	if err == nil && len(items) > 0 {
		var seen *view
		if seen, err = p.lookCached(ctx, items); err == nil {
			err = p.write(ctx, items, func(item *volumes.Item, t *record.Tenancy) {
				// A cluster that was restored from a backup has its volumes again.
				t.ConfirmedFor, t.Kept = metav1.Time{}, ""
				note(t, seen.of(item))
			})
		}
		if err == nil {
			err = p.finish(ctx, items, seen)
		}
		if err == nil {
			err = p.sweep(ctx, items, seen)
		}
	}
	for _, item := range items {
		if err == nil && item.Unreadable != nil {
			err = problem.Stalled(infrav1.ReasonInvalidRecord, "%v; it is left as it is, and deleting the Cluster keeps it", item.Unreadable)
		}
	}
	if err != nil {
		return p.report.Fail(infrav1.VolumesRecordedCondition, err)
	}
	p.report.True(infrav1.VolumesRecordedCondition, infrav1.ReasonRecorded, "")
	return nil
}

// finish mends the volumes that the tenant was given while they stayed provisional. Such a volume is never attached, and
// with a PersistentVolume in place the provisioner does not ask for it again.
func (p *pass) finish(ctx context.Context, items []*volumes.Item, seen *view) (first error) {
	for _, item := range items {
		if pv := seen.of(item).volume; pv != nil && item.Made.Provisional && item.Unreadable == nil {
			first = cmp.Or(first, client.IgnoreNotFound(item.Finish(ctx, p.infra.Connection, topology.Keys{}.Volume(pv).Zones())))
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

// confirm records the policies that hold now that the Cluster is being deleted. It does so at once and on the volumes,
// because the tenant is about to go and the manager may restart. A tenant that cannot be read is no error.
//
// A tenant that fails its probes is asked only for the last word, so that it does not hold up every pass.
func (p *pass) confirm(ctx context.Context, items []*volumes.Item, lastWord bool) error {
	if len(items) == 0 {
		return nil
	}
	deletion := *p.cluster.DeletionTimestamp
	health := p.Tenants.GetHealthCheckingState(ctx, client.ObjectKeyFromObject(p.cluster))
	healthy := health.ConsecutiveFailures == 0 && health.LastProbeSuccessTime.After(deletion.Add(-probeGap))

	seen, err := p.lookCached(ctx, items)
	live := false
	if healthy || lastWord {
		var answer *view
		if answer, err = p.lookLive(ctx, items); err == nil {
			seen, live = answer, true
		}
	}
	if seen == nil {
		ctrl.LoggerFrom(ctx).V(1).Info("The tenant cannot be read, so only policies that were confirmed earlier count", "cause", err)
		return nil
	}
	watchedUntilDeletion := healthy || health.LastProbeSuccessTime.After(deletion.Time)
	return p.write(ctx, items, func(item *volumes.Item, t *record.Tenancy) {
		sighted := seen.of(item)
		// The watch may be behind an earlier answer, so it can only make a confirmed policy safer.
		if t.Kept != "" || !live && t.ConfirmedFor.Equal(&deletion) && sighted.policy != corev1.PersistentVolumeReclaimRetain {
			return
		}
		before := t.Policy
		note(t, sighted)
		if t.ConfirmedFor = (metav1.Time{}); !live && before == corev1.PersistentVolumeReclaimRetain {
			t.Policy = before
		}
		if sighted.use != record.UseNone && (live || watchedUntilDeletion) {
			t.ConfirmedFor = deletion
		}
	})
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

// note keeps the last of whatever the tenant no longer has.
func note(t *record.Tenancy, seen sighting) {
	t.Use, t.Policy = seen.use, cmp.Or(seen.policy, t.Policy)
	if seen.volume != nil {
		t.Volume = record.PersistentVolumeOf(seen.volume)
	}
	if seen.claim != nil {
		t.Claim = record.ClaimOf(seen.claim)
	}
}
