package scratch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
)

const (
	// clearInterval is the pause between two rounds. Clear polls, as Berth may not watch PersistentVolumes, and a
	// cache can lack what was made a moment ago.
	clearInterval = 500 * time.Millisecond
	roundTimeout  = time.Minute
)

// Remnant is an object that is still there.
type Remnant struct {
	Kind, Name string
	// Command removes it.
	Command string
	// Retained says that it is kept by a policy that may not be changed, so that waiting is of no use.
	Retained bool

	finalizers []string
	// remove is nil for what goes with its owner.
	remove func(context.Context) error
}

func (r *Remnant) String() string { return r.Kind + "/" + r.Name }

// Clear deletes all that the tenant has, and waits until it is gone or ctx ends. It returns what was there at the last look.
func (t *Tenant) Clear(ctx context.Context) (left []*Remnant, err error) {
	_ = wait.PollUntilContextCancel(ctx, clearInterval, true, func(ctx context.Context) (bool, error) {
		// A round is finished, so that what is left can be named.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), roundTimeout)
		defer cancel()
		var machine, storage []*Remnant
		if machine, storage, err = t.remnants(ctx); err == nil {
			left = slices.Concat(machine, storage)
			// KubeVirt cannot let go of a volume whose claim is deleted under it.
			if err = remove(ctx, machine); err == nil {
				err = remove(ctx, storage)
			}
		}
		return err == nil, nil
	})
	return left, err
}

// remove goes in order. It returns nil if there was nothing to remove, and otherwise what it waits for.
func remove(ctx context.Context, remnants []*Remnant) error {
	var awaited []string
	for _, r := range remnants {
		if r.Retained {
			continue
		}
		if r.remove != nil {
			if err := r.remove(ctx); err != nil {
				return fmt.Errorf("deleting %s: %w", r, err)
			}
		}
		if len(r.finalizers) > 0 {
			awaited = append(awaited, fmt.Sprintf("%s (finalizers %s)", r, strings.Join(r.finalizers, ", ")))
		} else {
			awaited = append(awaited, r.String())
		}
	}
	if len(awaited) > 0 {
		return errors.New("still waiting for the deletion of " + strings.Join(awaited, ", "))
	}
	return nil
}

func (t *Tenant) selector() labels.Selector {
	return labels.SelectorFromValidatedSet(labels.Set{RunLabel: t.LegacyLabels[RunLabel], infrav1.ClusterID: t.ClusterID})
}

// remnants asks the API server. Owners are read before what they make, so that nothing slips between the reads.
func (t *Tenant) remnants(ctx context.Context) (machine, storage []*Remnant, err error) {
	if machine, err = t.machineRemnants(ctx); err != nil {
		return nil, nil, err
	}
	var (
		dvs       cdiv1.DataVolumeList
		snapshots snapshotv1.VolumeSnapshotList
		claims    corev1.PersistentVolumeClaimList
	)
	if err := list(ctx, t.conn, t.selector(), &dvs, &snapshots, &claims); err != nil {
		return nil, nil, err
	}
	// A copy goes before its snapshot, and that before its volume.
	var blanks []*Remnant
	for _, dv := range dvs.Items {
		remnant := t.remnant("datavolume", &dv, func(ctx context.Context) error { return t.Delete(ctx, dv.Name) })
		if dv.Spec.Source != nil && dv.Spec.Source.Blank != nil {
			blanks = append(blanks, remnant)
		} else {
			storage = append(storage, remnant)
		}
	}
	for _, snapshot := range snapshots.Items {
		storage = append(storage, t.remnant("volumesnapshot", &snapshot, func(ctx context.Context) error { return t.DeleteSnapshot(ctx, snapshot.Name) }))
	}
	behindClaims, err := t.claimRemnants(ctx, pointers(claims.Items))
	if err != nil {
		return nil, nil, err
	}
	contents, err := t.contentRemnants(ctx, pointers(snapshots.Items))
	return machine, slices.Concat(storage, blanks, behindClaims, contents), err
}

func (t *Tenant) machineRemnants(ctx context.Context) (found []*Remnant, err error) {
	var (
		vms        kubevirtv1.VirtualMachineList
		vmis       kubevirtv1.VirtualMachineInstanceList
		migrations kubevirtv1.VirtualMachineInstanceMigrationList
	)
	if err := list(ctx, t.conn, t.selector(), &vms, &vmis); err != nil {
		return nil, err
	}
	if err := list(ctx, t.conn, labels.SelectorFromValidatedSet(labels.Set{kubevirtv1.MigrationSelectorLabel: t.Name}), &migrations); err != nil {
		return nil, err
	}
	add := func(kind string, obj client.Object) {
		found = append(found, t.remnant(kind, obj, func(ctx context.Context) error { return t.conn.Delete(ctx, obj) }))
	}
	for _, vm := range vms.Items {
		add("virtualmachine", &vm)
	}
	for _, vmi := range vmis.Items {
		add("virtualmachineinstance", &vmi)
	}
	for _, migration := range migrations.Items {
		add("virtualmachineinstancemigration", &migration)
	}
	return found, nil
}

func (t *Tenant) claimRemnants(ctx context.Context, labelled []*corev1.PersistentVolumeClaim) (found []*Remnant, err error) {
	for _, claim := range t.noteClaims(labelled) {
		now := &corev1.PersistentVolumeClaim{}
		if err := t.conn.Client().Get(ctx, client.ObjectKeyFromObject(claim), now); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if now.UID == claim.UID {
			found = append(found, t.remnant("persistentvolumeclaim", now, nil))
		}
		volume, err := t.volumeOf(ctx, claim)
		if err != nil {
			return nil, err
		}
		if volume != nil {
			found = append(found, volume)
		}
	}
	return found, nil
}

func (t *Tenant) contentRemnants(ctx context.Context, snapshots []*snapshotv1.VolumeSnapshot) (found []*Remnant, err error) {
	if !t.RetainsSnapshots {
		// Under the policy Delete a snapshot goes only after its content.
		return nil, nil
	}
	for uid, name := range t.noteSnapshots(snapshots) {
		content, err := t.contentOf(ctx, uid, name)
		if err != nil {
			return nil, err
		}
		if content != nil {
			found = append(found, content)
		}
	}
	return found, nil
}

func (t *Tenant) remnant(kind string, obj metav1.Object, remove func(context.Context) error) *Remnant {
	r := &Remnant{Kind: kind, Name: obj.GetName(), finalizers: obj.GetFinalizers(), remove: remove}
	r.Command = fmt.Sprintf("kubectl -n %s delete --ignore-not-found %s", obj.GetNamespace(), r)
	return r
}

// list leaves the list of a kind that is not installed empty.
func list(ctx context.Context, conn *infracluster.Connection, selector labels.Selector, lists ...client.ObjectList) error {
	for _, into := range lists {
		err := conn.Client().List(ctx, into, client.InNamespace(conn.Namespace()), client.MatchingLabelsSelector{Selector: selector})
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
