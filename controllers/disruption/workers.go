package disruption

import (
	"context"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// awaitWorkers returns nil if one more of the cluster's workers may be out of service.
func (p *pass) awaitWorkers(ctx context.Context) error {
	// The cache goes first, as every waiting worker asks at each step of another. It is enough to say no.
	if err := p.awaitRoom(ctx, p.Client, client.MatchingFields{leavingIndex: p.cluster.Name}); err != nil {
		return err
	}
	return p.awaitRoom(ctx, p.Live, client.MatchingLabels{clusterv1.ClusterNameLabel: p.cluster.Name})
}

func (p *pass) awaitRoom(ctx context.Context, reader client.Reader, ofCluster client.ListOption) error {
	var peers infrav1.KubevirtMachineList
	if err := reader.List(ctx, &peers, client.InNamespace(p.cluster.Namespace), ofCluster); err != nil {
		return err
	}
	var out []string
	for i := range peers.Items {
		peer := &peers.Items[i]
		if theirs, _ := record.ReadEvacuation(peer); peer.Name == p.machine.Name || !theirs.OutOfService() {
			continue
		}
		owner, err := util.GetOwnerMachine(ctx, p.Client, peer.ObjectMeta)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if owner != nil && !util.IsControlPlaneMachine(owner) {
			out = append(out, owner.Name)
		}
	}
	if limit := p.policy.UnavailableWorkers(); len(out) >= limit {
		slices.Sort(out)
		return problem.Waiting(infrav1.ReasonWaitingForWorker,
			"waiting for Machine %s to finish its own evacuation, as evacuation.maxUnavailable is %d", strings.Join(out, " or "), limit)
	}
	return nil
}
