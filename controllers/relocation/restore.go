package relocation

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/safely"
)

// restore takes the next step towards a Bound claim, and ends the move when there is one. It reads past the cache, which
// may lack what the last pass made.
func (p *pass) restore(ctx context.Context, m *move) error {
	t, err := p.targetTenant(ctx)
	if err != nil {
		return err
	}
	if m.objects, err = p.inspectTarget(ctx, t, t.Live, m); err != nil {
		return err
	}
	switch o := m.objects; {
	case o.bound(m):
		return p.settle(ctx, t, m)
	case o.pv == nil:
		err = t.create(ctx, o.newVolume(m))
	case !o.reserved(m):
		err = t.discard(ctx, o.pv)
	// A claim that the binder sees before its volume waits for the binder's next resync.
	case o.claim == nil && o.pv.Status.Phase != corev1.VolumePending:
		err = p.createClaim(ctx, t, m)
	}
	if err != nil {
		return err
	}
	return problem.Waiting(infrav1.ReasonWaitingForTarget, "waiting for Cluster %s to bind it to PersistentVolume %s", t.Cluster.Name, m.objects.pvName)
}

func (t *tenant) create(ctx context.Context, obj client.Object) error {
	return t.refusal(t.Live.Create(ctx, obj), obj)
}

func (p *pass) createClaim(ctx context.Context, t *tenant, m *move) error {
	namespace, err := find[corev1.Namespace](ctx, t.Live, "", m.Claim.Namespace)
	if err == nil && namespace == nil {
		err = t.create(ctx, newNamespace(m))
	}
	if err != nil {
		return err
	}
	return t.create(ctx, p.newClaim(m))
}

// discard removes a PersistentVolume from an earlier stay, whose claim is gone. It is made anew, as its binding is the
// tenant's to write. Under Delete, its removal would ask for that of the data.
func (t *tenant) discard(ctx context.Context, pv *corev1.PersistentVolume) error {
	err := t.patch(ctx, pv, func() { pv.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain })
	if err != nil || pv.DeletionTimestamp != nil {
		return client.IgnoreNotFound(err)
	}
	return safely.Delete(ctx, t.Live, pv)
}

// settle gives a Bound claim to its application, and the volume its own reclaim policy again.
func (p *pass) settle(ctx context.Context, t *tenant, m *move) error {
	pv, claim, carried := m.objects.pv, m.objects.claim, p.metadataOf(m)
	grown := pv.Spec.Capacity.Storage().Value() < m.size()
	// A claim that was there already keeps what it has. One from an earlier stay may be smaller than the volume is now.
	if err := t.patch(ctx, claim, func() {
		claim.Labels, claim.Annotations = labels.Merge(carried.Labels, claim.Labels), labels.Merge(carried.Annotations, claim.Annotations)
		if grown && m.objects.expandable && claim.Spec.Resources.Requests.Storage().Value() < m.request() {
			claim.Spec.Resources.Requests = storage(m.request())
		}
	}); err != nil {
		return err
	}
	// While the fields are booked to another manager, Helm's server-side apply refuses to change any of them.
	if err := t.patch(ctx, claim, func() {
		claim.ManagedFields = slices.DeleteFunc(claim.ManagedFields, func(e metav1.ManagedFieldsEntry) bool { return e.Manager == fieldOwner })
	}); err != nil {
		return err
	}
	if err := t.patch(ctx, pv, func() {
		if pv.Spec.PersistentVolumeReclaimPolicy = m.policy(); grown {
			pv.Spec.Capacity = storage(m.size())
		}
	}); err != nil {
		return err
	}

	note := ""
	if len(carried.Disowned) > 0 {
		note = "; having a new name, it lost " + strings.Join(carried.Disowned, ", ")
	}
	ctrl.LoggerFrom(ctx).Info("Gave the claim to its application", "volume", m.Volume, "claim", m.Claim.String())
	m.end(infrav1.ReasonMoved, "Bound under the reclaim policy %s%s", m.policy(), note)
	return nil
}
