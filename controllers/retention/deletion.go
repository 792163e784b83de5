package retention

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// clusterGrace is how long a deleted bridge waits for its Cluster to follow, as with `kubectl delete -f` of both.
const clusterGrace = 10 * time.Second

// awaitCluster holds a deleted bridge while its Cluster seems about to go too. Without the bridge, nothing would settle
// the volumes.
func (p *pass) awaitCluster(ctx context.Context) error {
	namespace := &corev1.Namespace{}
	if err := p.Live.Get(ctx, client.ObjectKey{Name: p.bridge.Namespace}, namespace); err != nil {
		return fmt.Errorf("looking whether namespace %s is being deleted: %w", p.bridge.Namespace, err)
	}
	if namespace.DeletionTimestamp != nil {
		return problem.Waiting(infrav1.ReasonWaitingForClusterDeletion, "waiting for the namespace's deletion to reach Cluster %s", p.cluster.Name)
	}
	if p.report.Before(p.bridge.DeletionTimestamp.Add(clusterGrace)) {
		return problem.Waiting(infrav1.ReasonWaitingForClusterDeletion,
			"waiting %s in case Cluster %s is deleted too; if it is not, every volume stays", clusterGrace, p.cluster.Name)
	}
	return nil
}

// settle deletes or marks the volumes of a Cluster that is being deleted, and then lets the Cluster go.
func (p *pass) settle(ctx context.Context) error {
	// Until Cluster API is done, a hook may still want the volumes, a VM may yet appear, and others need the credential.
	dismantled := !controllerutil.ContainsFinalizer(p.cluster, clusterv1.ClusterFinalizer)

	items, err := p.watched(ctx)
	if err != nil {
		if cause := problem.As(err); p.rule().KeepAll && dismantled && cause != nil && cause.Reason != infrav1.ReasonConnecting {
			return p.release(ctx, "kept every volume, and could not mark any as kept: "+err.Error())
		}
		return fmt.Errorf("%w; to delete the Cluster without its volumes, set spec.onClusterDeletion to KeepAll", err)
	}
	if err := p.awaitMachines(ctx, dismantled); err != nil {
		if unconfirmed := p.confirm(ctx, items, false); unconfirmed != nil {
			return unconfirmed
		}
		return err
	}

	listing, err := volumes.List(ctx, p.infra.Connection)
	if err != nil {
		return err
	}
	if err := p.confirm(ctx, listing.Of(p.owner), true); err != nil {
		return err
	}
	if i := slices.IndexFunc(listing.Machines, p.owner.OwnsVM); i >= 0 {
		return problem.Unwatched(infrav1.ReasonWaitingForVMs, vmRemains, p.infra.Namespace(), listing.Machines[i].GetName())
	}
	outcome, err := volumes.Purge{Owner: p.owner, Rule: p.rule()}.Run(ctx, p.infra.Connection, listing)
	if err != nil {
		return err
	}
	first := controllerutil.ContainsFinalizer(p.cluster, infrav1.VolumesFinalizer)
	if err = p.release(ctx, summary(outcome, p.infra.Namespace())); err == nil && first {
		countLeftOrphans(outcome)
	}
	return err
}

const vmRemains = "waiting for VM %s/%s to go; if no machine has it any more, delete it"

func (p *pass) awaitMachines(ctx context.Context, dismantled bool) error {
	if !dismantled {
		return problem.Waiting(infrav1.ReasonWaitingForClusterDeletion, "waiting for Cluster API to take Cluster %s apart; see its Deleting condition", p.cluster.Name)
	}
	selector := labels.SelectorFromValidatedSet(labels.Set{clusterv1.ClusterNameLabel: p.cluster.Name})
	if err := awaitNone(ctx, p, p.infra.VMs(), selector); err != nil {
		return err
	}
	return awaitNone(ctx, p, p.infra.VMIs(), selector)
}

func awaitNone[T client.Object](ctx context.Context, p *pass, kind infracluster.View[T], selector labels.Selector) error {
	all, err := kind.List(ctx, selector)
	for _, obj := range all {
		if p.owner.OwnsVM(obj) {
			return problem.Waiting(infrav1.ReasonWaitingForVMs, vmRemains, obj.GetNamespace(), obj.GetName())
		}
	}
	return err
}

// release also tells the Cluster's Events, as the bridge is about to go.
func (p *pass) release(ctx context.Context, message string) error {
	held := controllerutil.ContainsFinalizer(p.cluster, infrav1.VolumesFinalizer)
	if !held && meta.IsStatusConditionTrue(p.bridge.Status.Conditions, infrav1.VolumesSettledCondition) {
		return nil
	}
	if err := changeFinalizer(ctx, p.Client, p.cluster, controllerutil.RemoveFinalizer); err != nil {
		return err
	}
	p.Recorder.Eventf(p.cluster, p.bridge, corev1.EventTypeNormal, infrav1.ReasonSettled, "Delete", "%.900s", message)
	ctrl.LoggerFrom(ctx).Info("Settled the volumes of the deleted Cluster", "outcome", message)
	p.settled.Reason, p.settled.Message = infrav1.ReasonSettled, message
	return nil
}

func summary(outcome volumes.Outcome, namespace string) string {
	parts := []string{fmt.Sprintf("of the volumes and snapshots in infra namespace %s, deleted %d", namespace, len(outcome.Deleted))}
	for _, why := range slices.Sorted(maps.Keys(outcome.Kept)) {
		parts = append(parts, fmt.Sprintf("kept %d (%s)", len(outcome.Kept[why]), why))
	}
	if len(parts) > 1 {
		return strings.Join(parts, ", ") + "; `berth volumes` lists them"
	}
	return parts[0]
}
