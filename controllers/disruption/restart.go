package disruption

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/cloudprovider/vms/migrations"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/drain"
)

func (p *pass) restart(ctx context.Context) error {
	if err := migrations.Restart(ctx, p.infra, p.state); err != nil {
		return err
	}
	return p.stopping()
}

func (p *pass) stopping() error {
	return problem.Waiting(infrav1.ReasonRestarting, "waiting for the VM to shut down")
}

// awaitReturn returns nil once a new VMI runs and its Node is ready.
func (p *pass) awaitReturn(ctx context.Context) error {
	switch {
	case p.state.VM == nil:
		return problem.Stalled(infrav1.ReasonVMDeleted, "the VM was deleted; %s", vms.HowToReplace(util.IsControlPlaneMachine(p.owner)))
	case p.state.VMI != nil && p.state.VMI.UID == p.record.Instance && !p.state.VMI.IsFinal():
		return p.stopping()
	}
	if err := p.state.Diagnose(ctx, p.infra); problem.As(err) != nil {
		return problem.Waiting(infrav1.ReasonRestarting, "%v", err)
	} else if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	tenant, node, err := p.node(ctx)
	if node == nil {
		return err
	}
	// A Node stays Ready for most of a minute after its kubelet has gone, so only a new boot ID proves that it is back.
	if readiness(node) != corev1.ConditionTrue || p.record.BootID != "" && node.Status.NodeInfo.BootID == p.record.BootID {
		return problem.Waiting(infrav1.ReasonRestarting, "waiting for Node %s to be ready again; if it stays away, see the VM's console", node.Name)
	}
	if !util.IsControlPlaneMachine(p.owner) {
		return nil
	}
	return p.awaitStaticPods(ctx, tenant, node)
}

// awaitStaticPods keeps the turn until etcd is back, of which the Machine's conditions would tell too late.
func (p *pass) awaitStaticPods(ctx context.Context, tenant client.Client, node *corev1.Node) error {
	pods, err := podsOn(ctx, tenant, node)
	for _, pod := range pods {
		ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		if drain.IsStatic(&pod) && !ready {
			p.nextRound()
			return problem.Waiting(infrav1.ReasonRestarting, "waiting for Pod %s to be ready again", client.ObjectKeyFromObject(&pod))
		}
	}
	return err
}
