package disruption

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// enterInTurn is enter for a step that disrupts the machine. A cluster's control plane machines take turns, and its
// workers do for restarts and replacements.
func (p *pass) enterInTurn(ctx context.Context, step record.Step) error {
	await := p.awaitWorkers
	if util.IsControlPlaneMachine(p.owner) {
		await = func(ctx context.Context) error { return p.awaitControlPlane(ctx, step) }
	} else if step == record.Migrating || p.record.OutOfService() {
		return p.enter(ctx, step)
	}
	if err := p.takeTurn(ctx, step, await); err != nil {
		return err
	}
	return p.step(ctx)
}

// takeTurn needs no lock object that could be left behind: the turn is with the machine whose stored record disrupts
// it. The mutex shuts out other reconciles, leader election other managers, and await reads past the cache.
func (p *pass) takeTurn(ctx context.Context, step record.Step, await func(context.Context) error) error {
	key := client.ObjectKeyFromObject(p.cluster).String()
	p.turns.LockKey(key)
	defer p.turns.UnlockKey(key) //nolint:errcheck // A hashed mutex never fails.
	if err := await(ctx); err != nil {
		return err
	}
	return p.store(ctx, step)
}

func (p *pass) awaitControlPlane(ctx context.Context, step record.Step) error {
	var peers clusterv1.MachineList
	err := p.Live.List(ctx, &peers, client.InNamespace(p.cluster.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: p.cluster.Name}, client.HasLabels{clusterv1.MachineControlPlaneLabel})
	if err != nil {
		return err
	}
	// A migration keeps the machine in service, so it need not wait for a control plane that is short of a member.
	outage := step != record.Migrating
	for i := range peers.Items {
		if peer := &peers.Items[i]; peer.Name != p.owner.Name {
			if err := p.awaitPeer(ctx, peer, outage); err != nil {
				return err
			}
		}
	}
	if status := p.cluster.Status.ControlPlane; outage && status != nil && len(peers.Items) < int(ptr.Deref(status.DesiredReplicas, 0)) {
		return problem.Waiting(infrav1.ReasonWaitingForPeer, "waiting for the control plane to have all its %d machines", *status.DesiredReplicas)
	}
	return nil
}

func (p *pass) awaitPeer(ctx context.Context, peer *clusterv1.Machine, outage bool) error {
	wait := func(what string) error {
		return problem.Waiting(infrav1.ReasonWaitingForPeer, "waiting for control plane Machine %s to %s", peer.Name, what)
	}
	machine := &infrav1.KubevirtMachine{}
	if ref := peer.Spec.InfrastructureRef; ref.Kind == infrav1.MachineKind {
		if err := p.Live.Get(ctx, client.ObjectKey{Namespace: peer.Namespace, Name: ref.Name}, machine); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	switch theirs, unreadable := record.ReadEvacuation(machine); {
	case unreadable != nil, theirs.Disrupts():
		return wait("finish its own evacuation")
	case !outage:
		return nil
	case !peer.DeletionTimestamp.IsZero(), annotations.HasRemediateMachine(peer):
		return wait("be replaced")
	case !meta.IsStatusConditionTrue(peer.Status.Conditions, clusterv1.MachineReadyCondition):
		return wait("be ready")
	}
	return nil
}
