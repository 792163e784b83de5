package scratch

import (
	"cmp"
	"context"
	"maps"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
)

// The merge patches that make storage go with its claim or snapshot.
const (
	reclaimVolume  = `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`
	reclaimContent = `{"spec":{"deletionPolicy":"Delete"}}`
)

// Follow takes the policy Retain off the tenant's storage as soon as there is any, until ctx ends. So not even a run that
// is killed leaves storage that outlasts its claim. What fails here, Clear tries again and reports.
func (t *Tenant) Follow(ctx context.Context) {
	_ = t.conn.Await(ctx, func(infra *infracluster.Access) (bool, error) {
		claims, _ := infra.Claims().List(ctx, labels.Everything())
		for _, claim := range t.noteClaims(claims) {
			if claim.Spec.VolumeName != "" && !t.settled.Has(claim.UID) {
				if volume, err := t.volumeOf(ctx, claim); err == nil && volume != nil {
					t.settled.Insert(claim.UID)
				}
			}
		}
		if !t.RetainsSnapshots {
			return false, nil
		}
		snapshots, _ := infra.Snapshots().List(ctx, t.selector())
		for uid, name := range t.noteSnapshots(snapshots) {
			if name != "" && !t.settled.Has(uid) {
				if content, err := t.contentOf(ctx, uid, name); err == nil && content != nil {
					t.settled.Insert(uid)
				}
			}
		}
		return false, nil
	})
}

// noteClaims remembers those of the claims that are the tenant's, and returns all that it has had.
func (t *Tenant) noteClaims(claims []*corev1.PersistentVolumeClaim) []*corev1.PersistentVolumeClaim {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, claim := range claims {
		// CDI's stand-in for a claim has none of its labels.
		owner := ptr.Deref(metav1.GetControllerOf(claim), metav1.OwnerReference{})
		known := t.claims[claim.UID]
		if (t.selector().Matches(labels.Set(claim.Labels)) || t.claims[owner.UID] != nil) && (known == nil || known.Spec.VolumeName == "") {
			t.claims[claim.UID] = claim
		}
	}
	return slices.SortedFunc(maps.Values(t.claims), func(a, b *corev1.PersistentVolumeClaim) int { return cmp.Compare(a.Name, b.Name) })
}

// noteSnapshots remembers the tenant's snapshots, and returns the name of the content, if known, of all that it has had.
func (t *Tenant) noteSnapshots(snapshots []*snapshotv1.VolumeSnapshot) map[types.UID]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, snapshot := range snapshots {
		status := ptr.Deref(snapshot.Status, snapshotv1.VolumeSnapshotStatus{})
		t.snapshots[snapshot.UID] = ptr.Deref(status.BoundVolumeSnapshotContentName, t.snapshots[snapshot.UID])
	}
	return maps.Clone(t.snapshots)
}

// volumeOf returns the PersistentVolume of a claim, which may be gone, or nil. It makes the volume go with the claim if it may.
func (t *Tenant) volumeOf(ctx context.Context, claim *corev1.PersistentVolumeClaim) (*Remnant, error) {
	// A provisioner can finish after its claim has gone.
	name := cmp.Or(claim.Spec.VolumeName, "pvc-"+string(claim.UID))
	volume := &corev1.PersistentVolume{}
	if err := t.conn.Client().Get(ctx, client.ObjectKey{Name: name}, volume); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	// Otherwise CDI has passed it on to the claim that this one stood in for.
	if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return nil, nil
	}
	remnant := &Remnant{Kind: "persistentvolume", Name: name}
	if volume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		remnant.Command = "kubectl delete --ignore-not-found " + remnant.String()
		return remnant, nil
	}
	// Kubernetes binds a claim to any free volume that fits, and such a one is not ours to delete.
	if !metav1.HasAnnotation(volume.ObjectMeta, storagehelpers.AnnDynamicallyProvisioned) || volume.CreationTimestamp.Before(&claim.CreationTimestamp) {
		remnant.Retained, remnant.Command = true, patchCommand(remnant, `{"spec":{"claimRef":null}}`)
		return remnant, nil
	}
	remnant.Command = patchCommand(remnant, reclaimVolume)
	return remnant.unlessForbidden(t.conn.Client().Patch(ctx, volume, client.RawPatch(types.MergePatchType, []byte(reclaimVolume))))
}

// contentOf is volumeOf for a snapshot and its VolumeSnapshotContent.
func (t *Tenant) contentOf(ctx context.Context, snapshot types.UID, name string) (*Remnant, error) {
	remnant := &Remnant{Kind: "volumesnapshotcontent", Name: cmp.Or(name, "snapcontent-"+string(snapshot))}
	remnant.Command = patchCommand(remnant, reclaimContent) + " && kubectl delete --ignore-not-found " + remnant.String()
	content := &snapshotv1.VolumeSnapshotContent{}
	if err := t.conn.Client().Get(ctx, client.ObjectKey{Name: remnant.Name}, content); err != nil {
		return remnant.unlessForbidden(err)
	}
	if content.Spec.VolumeSnapshotRef.UID != snapshot {
		return nil, nil
	}
	remnant.remove = func(ctx context.Context) error { return t.conn.Delete(ctx, content) }
	if content.Spec.DeletionPolicy == snapshotv1.VolumeSnapshotContentDelete {
		return remnant, nil
	}
	return remnant.unlessForbidden(t.conn.Client().Patch(ctx, content, client.RawPatch(types.MergePatchType, []byte(reclaimContent))))
}

// unlessForbidden returns the remnant after a request about it, as one that stays if the request was not allowed.
func (r *Remnant) unlessForbidden(err error) (*Remnant, error) {
	if r.Retained = apierrors.IsForbidden(err); r.Retained || err == nil {
		return r, nil
	}
	return nil, client.IgnoreNotFound(err)
}

func patchCommand(r *Remnant, patch string) string {
	return "kubectl patch " + r.String() + " --type merge -p '" + patch + "'"
}
