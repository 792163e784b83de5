package relocation

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/tenants"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/safely"
)

// fieldOwner is the name under which the target's API server books what a relocation writes.
const fieldOwner = "berth-relocation"

// tenant is one pass's access to a tenant cluster.
type tenant struct {
	*tenants.Tenant
	// volumes holds the driver's PersistentVolumes by their infra volume. They are shared with the cache.
	volumes map[string]*corev1.PersistentVolume
	// pods holds the namespaces that this pass has asked for.
	pods map[string][]corev1.Pod
}

func (p *pass) tenantOf(ctx context.Context, s *side) (_ *tenant, err error) {
	if s.tenant == nil {
		s.tenant, err = p.connectTenant(ctx, s.cluster)
	}
	if tenants.Away(err) && s == p.source {
		err = fmt.Errorf("%w; if it is lost, set spec.mode to Failover", err)
	}
	return s.tenant, err
}

func (p *pass) connectTenant(ctx context.Context, cluster client.Object) (*tenant, error) {
	connected, err := p.Tenants.Connect(cluster)
	if err != nil {
		return nil, err
	}
	t := &tenant{Tenant: connected, volumes: map[string]*corev1.PersistentVolume{}, pods: map[string][]corev1.Pod{}}
	t.Live = client.WithFieldOwner(t.Live, fieldOwner)
	if err := t.Watch(&corev1.PersistentVolumeClaim{}); err != nil {
		return nil, err
	}
	var list corev1.PersistentVolumeList
	if err := t.All(ctx, &corev1.PersistentVolume{}, &list); err != nil {
		return nil, err
	}
	for i := range list.Items {
		// Of two for one volume, the one with a claim counts.
		pv := &list.Items[i]
		if id := record.Handle(pv); id != "" && (t.volumes[id] == nil || pv.Status.Phase == corev1.VolumeBound) {
			t.volumes[id] = pv
		}
	}
	return t, nil
}

// attachments returns the VolumeAttachments of a PersistentVolume.
func (t *tenant) attachments(ctx context.Context, pv *corev1.PersistentVolume) (found []storagev1.VolumeAttachment, err error) {
	var list storagev1.VolumeAttachmentList
	err = t.All(ctx, &storagev1.VolumeAttachment{}, &list)
	for _, attachment := range list.Items {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && *name == pv.Name {
			found = append(found, attachment)
		}
	}
	return found, err
}

func (t *tenant) patch(ctx context.Context, obj client.Object, change func()) error {
	return t.refusal(safely.Patch(ctx, t.Live, obj, change), obj)
}

// refusal tells a write that the tenant's admission turned down from one that is worth repeating at once.
func (t *tenant) refusal(err error, obj client.Object) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return problem.Unwatched(infrav1.ReasonRejected, "Cluster %s refuses %s: %v", t.Cluster.Name, obj.GetName(), err)
	}
	return err
}

// find returns nil if there is no such object.
func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, namespace, name string) (P, error) {
	obj := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, obj); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}
