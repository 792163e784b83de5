package retention

import (
	"context"
	"errors"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/site"
)

// editsSuffix makes a bridge's name a request for its edited claims alone. No object has such a name.
const editsSuffix = "/claims"

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// edits holds, for each bridge, the PersistentVolumes of which only the claim or its record has changed. Such an edit decides
// nothing, and should not cost a pass over every volume.
type edits struct {
	queue queue

	mu      sync.Mutex
	volumes map[client.ObjectKey]sets.Set[string]
}

// Start implements controller-runtime's Source.
func (e *edits) Start(_ context.Context, q queue) error {
	e.queue, e.volumes = q, map[client.ObjectKey]sets.Set[string]{}
	return nil
}

func (e *edits) String() string { return "edited claims" }

func (e *edits) add(bridge client.ObjectKey, volume string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.volumes[bridge] == nil {
		e.volumes[bridge] = sets.New[string]()
	}
	e.volumes[bridge].Insert(volume)
	bridge.Name += editsSuffix
	e.queue.Add(ctrl.Request{NamespacedName: bridge})
}

func (e *edits) take(bridge client.ObjectKey) sets.Set[string] {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer delete(e.volumes, bridge)
	return e.volumes[bridge]
}

// absorb takes the update of a DataVolume in which only the record of the claim differs, as it does after each edit.
func (e *edits) absorb(bridge client.ObjectKey, before, after client.Object) bool {
	was, _ := withoutClaim(before)
	is, volume := withoutClaim(after)
	if is == nil || !equality.Semantic.DeepEqual(was, is) {
		return false
	}
	e.add(bridge, volume)
	return true
}

// withoutClaim returns nil for anything but a DataVolume whose record names a PersistentVolume.
func withoutClaim(obj client.Object) (_ *cdiv1.DataVolume, volume string) {
	dv, isVolume := obj.(*cdiv1.DataVolume)
	tenancy, _ := record.ReadTenancy(obj)
	if !isVolume || tenancy == nil || tenancy.Volume == nil {
		return nil, ""
	}
	dv = dv.DeepCopy()
	dv.ResourceVersion, tenancy.Claim = "", nil
	tenancy.Write(dv)
	return dv, tenancy.Volume.Name
}

// onTenantChange wakes the bridge for everything but the edit of a bound claim.
func (r *reconciler) onTenantChange(cluster client.ObjectKey, kind client.Object) handler.EventHandler {
	wake := tenants.Wake(r.BridgesOf)(cluster, kind)
	return handler.Funcs{CreateFunc: wake.Create, DeleteFunc: wake.Delete, UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
		claim, isClaim := e.ObjectOld.(*corev1.PersistentVolumeClaim)
		if !isClaim || claim.Spec.VolumeName == "" || claim.UID != e.ObjectNew.GetUID() {
			wake.Update(ctx, e, q)
			return
		}
		for _, bridge := range r.BridgesOf(ctx, cluster) {
			r.edits.add(bridge.NamespacedName, claim.Spec.VolumeName)
		}
	}}
}

// errUnusual stands for any state in which a claim is not simply recorded.
var errUnusual = errors.New("the bridge or its Cluster is not simply running")

// reconcileEdits leaves whatever it cannot do to a whole pass, which also reports it.
func (r *reconciler) reconcileEdits(ctx context.Context, req ctrl.Request) {
	defer r.Connector.Release(req.NamespacedName)
	bridge := client.ObjectKey{Namespace: req.Namespace, Name: strings.TrimSuffix(req.Name, editsSuffix)}
	if err := r.recordClaims(ctx, req.NamespacedName, bridge, r.edits.take(bridge)); err != nil {
		r.edits.queue.Add(ctrl.Request{NamespacedName: bridge})
	}
}

func (r *reconciler) recordClaims(ctx context.Context, user, bridge client.ObjectKey, edited sets.Set[string]) error {
	p, err := r.begin(ctx, r.Client, bridge)
	if err != nil || p == nil || p.paused || p.cluster == nil || p.cluster.DeletionTimestamp != nil || !holds(p.bridge) {
		return errors.Join(errUnusual, err)
	}
	tenant, err := r.Tenants.Connect(p.cluster)
	if err != nil {
		return err
	}
	at, _ := site.OfVolumes(p.bridge)
	if p.infra, err = at.ConnectFor(ctx, r.Connector, user); err != nil {
		return err
	}
	for volume := range edited {
		// Whatever has gone, or has won a conflict, has an event of its own.
		if err := p.recordClaim(ctx, tenant, volume); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			return err
		}
	}
	return nil
}

// recordClaim changes only a record that a whole pass has already tied to this PersistentVolume.
func (p *pass) recordClaim(ctx context.Context, tenant client.Reader, volume string) error {
	pv, claim := &corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}
	if err := tenant.Get(ctx, client.ObjectKey{Name: volume}, pv); err != nil || record.Handle(pv) == "" || pv.Spec.ClaimRef == nil {
		return err
	}
	ref := pv.Spec.ClaimRef
	if err := tenant.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, claim); err != nil || claim.UID != ref.UID {
		return err
	}
	item, err := p.owner.WatchedVolume(ctx, p.infra, record.Handle(pv))
	if item == nil || item.Tenancy == nil || item.Tenancy.Volume == nil || item.Tenancy.Volume.Name != volume {
		return err
	}
	return p.write(ctx, []*volumes.Item{item}, func(_ *volumes.Item, t *record.Tenancy) { t.Claim = record.ClaimOf(claim) })
}
