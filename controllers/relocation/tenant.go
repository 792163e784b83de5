package relocation

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// fieldOwner is the name under which the target's API server books what a relocation writes.
const fieldOwner = "berth-relocation"

// tenant is one pass's access to a tenant cluster. What it returns from lists is shared with the cache.
type tenant struct {
	cached, live client.Client
	cluster      client.ObjectKey
	reconciler   *reconciler

	// volumes holds the driver's PersistentVolumes by their infra volume.
	volumes map[string]*corev1.PersistentVolume
	// pods holds the namespaces that this pass has asked for.
	pods map[string][]corev1.Pod
}

func (p *pass) tenantOf(ctx context.Context, s *side) (*tenant, error) {
	if s.tenant != nil {
		return s.tenant, nil
	}
	t := &tenant{cluster: client.ObjectKeyFromObject(s.cluster), reconciler: p.reconciler, pods: map[string][]corev1.Pod{}}
	err := t.connect(ctx)
	if errors.Is(err, clustercache.ErrClusterNotConnected) {
		remedy := ""
		if s == p.source {
			remedy = "; if it is lost, set spec.mode to Failover"
		}
		return nil, problem.Waiting(infrav1.ReasonWaitingForTenant, "waiting for the API server of Cluster %s to answer%s", s.ClusterName, remedy)
	}
	if err != nil {
		return nil, err
	}
	s.tenant = t
	return t, nil
}

func (t *tenant) connect(ctx context.Context) (err error) {
	if t.cached, err = t.reconciler.Tenants.GetClient(ctx, t.cluster); err != nil {
		return err
	}
	if t.live, err = t.reconciler.Tenants.GetUncachedClient(ctx, t.cluster); err != nil {
		return err
	}
	t.live = client.WithFieldOwner(t.live, fieldOwner)
	if err := t.watch(ctx, &corev1.PersistentVolumeClaim{}); err != nil {
		return err
	}
	var list corev1.PersistentVolumeList
	if err := t.list(ctx, &corev1.PersistentVolume{}, &list); err != nil {
		return err
	}
	t.volumes = map[string]*corev1.PersistentVolume{}
	for i := range list.Items {
		// Of two for one volume, the one with a claim counts.
		pv := &list.Items[i]
		if id := handleOf(pv); id != "" && (t.volumes[id] == nil || pv.Status.Phase == corev1.VolumeBound) {
			t.volumes[id] = pv
		}
	}
	return nil
}

// handleOf returns the infra volume behind a PersistentVolume, or "" if it is another driver's.
func handleOf(pv *corev1.PersistentVolume) string {
	if csi := pv.Spec.CSI; csi != nil && csi.Driver == infrav1.CSIDriverName {
		return csi.VolumeHandle
	}
	return ""
}

// watch wakes the cluster's requests when an object of the kind changes. Only a connection's first call for a kind counts.
func (t *tenant) watch(ctx context.Context, kind client.Object, predicates ...predicate.Predicate) error {
	gvk, err := t.cached.GroupVersionKindFor(kind)
	if err != nil {
		return err
	}
	r, cluster := t.reconciler, t.cluster
	wake := func(ctx context.Context, _ client.Object) []ctrl.Request {
		return r.openRequests(ctx, cluster.Namespace, cluster.Name)
	}
	return r.Tenants.Watch(ctx, cluster, clustercache.NewWatcher(clustercache.WatcherOptions{
		Name: name + "-" + gvk.Kind, Watcher: r.controller, Kind: kind, Predicates: predicates, EventHandler: handler.EnqueueRequestsFromMapFunc(wake),
	}))
}

func (t *tenant) list(ctx context.Context, kind client.Object, list client.ObjectList, predicates ...predicate.Predicate) error {
	if err := t.watch(ctx, kind, predicates...); err != nil {
		return err
	}
	if err := t.cached.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("reading from Cluster %s: %w", t.cluster.Name, err)
	}
	return nil
}

// attachments returns the VolumeAttachments of a PersistentVolume.
func (t *tenant) attachments(ctx context.Context, pv *corev1.PersistentVolume) (found []storagev1.VolumeAttachment, err error) {
	var list storagev1.VolumeAttachmentList
	err = t.list(ctx, &storagev1.VolumeAttachment{}, &list)
	for _, attachment := range list.Items {
		if name := attachment.Spec.Source.PersistentVolumeName; name != nil && *name == pv.Name {
			found = append(found, attachment)
		}
	}
	return found, err
}

// patch writes what change does to an object, unless that is nothing or the object has changed since it was read.
func (t *tenant) patch(ctx context.Context, obj client.Object, change func()) error {
	before := obj.DeepCopyObject().(client.Object)
	if change(); equality.Semantic.DeepEqual(before, obj) {
		return nil
	}
	return t.refusal(t.live.Patch(ctx, obj, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})), obj)
}

// refusal tells a write that the tenant's admission turned down from one that is worth repeating at once.
func (t *tenant) refusal(err error, obj client.Object) error {
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) {
		return problem.Unwatched(infrav1.ReasonRejected, "Cluster %s refuses %s: %v", t.cluster.Name, obj.GetName(), err)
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
