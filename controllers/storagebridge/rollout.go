package storagebridge

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/problem"
)

// rollout is what a pass came to about the manager's revision.
type rollout struct {
	// asked says that the pass asked for a turn, and wait is why it got none.
	asked bool
	wait  error
	// applied says that the Deployment has the revision, which the cache may not show yet.
	applied bool
}

// admit reports whether the bridge's pods may be given the manager's revision now. Berth cannot render an earlier one, so
// whatever else makes it write them brings the new one out of turn. Such a bridge proves nothing, and holds up no other.
func (p *pass) admit(ctx context.Context, t *tenant, wiring *deploy.Wiring, deployment *appsv1.Deployment) bool {
	status := &p.bridge.Status.Driver
	if status.Revision == p.driver.Revision {
		return true
	}
	daemonSet, unread := t.daemonSet(ctx)
	missing := deployment.UID == "" || unread == nil && daemonSet.UID == ""
	// A turn that is left from another revision is what a rollback or a fix is meant for.
	if missing || p.hasRevision(deployment) || status.Turn != nil || p.edited(wiring) || p.turns.excuses(p.bridge) {
		status.Revision, status.Turn = p.driver.Revision, nil
		return true
	}
	if wiring == nil || unread != nil {
		return false
	}
	pluginErr := oldPlugin(ctx, t)
	if problem.Transient(pluginErr) != nil {
		return false // Its own step meets the same error.
	}
	found := &p.found.rollout
	if found.asked, found.wait = true, p.turns.ask(ctx, client.ObjectKeyFromObject(p.bridge)); found.wait == nil {
		status.Revision, status.Turn = p.driver.Revision, &infrav1.Turn{
			StartTime:          metav1.NewTime(p.Clock.Now()),
			ControllerWasReady: deploymentTrouble(deployment, deployment) == nil,
			NodePluginWasReady: pluginErr == nil && daemonSetTrouble(daemonSet) == nil,
		}
	}
	// A turn is used only by the pass that finds it stored, so that no crash leaves a bridge rolling without one.
	return false
}

func (p *pass) hasRevision(workload metav1.Object) bool {
	return deploy.RevisionOf(workload) == p.driver.Revision
}

// edited is true if the bridge's own part in its pods has changed since it was last noted.
func (p *pass) edited(wiring *deploy.Wiring) bool {
	noted := p.bridge.Status.Driver.Settings
	return wiring != nil && noted != "" && noted != p.driver.Settings(*wiring)
}

// awaitsController is true while a turn waits for the controller. The node plugin goes second, as Kubernetes keeps a
// controller's old pods until new ones are ready, but ends a DaemonSet's first.
func (p *pass) awaitsController(deployment *appsv1.Deployment) bool {
	turn := p.turns.heldBy(p.bridge)
	return turn != nil && turn.ControllerWasReady && (!p.hasRevision(deployment) || deploymentTrouble(deployment, deployment) != nil)
}

// endTurn ends a stored turn once all that was ready before it is ready again.
func (p *pass) endTurn(ctx context.Context, t *tenant, deployment *appsv1.Deployment) {
	turn := p.turns.heldBy(p.bridge)
	if turn == nil || p.awaitsController(deployment) {
		return
	}
	daemonSet, err := t.daemonSet(ctx)
	if !turn.NodePluginWasReady || err == nil && p.hasRevision(daemonSet) && daemonSetTrouble(daemonSet) == nil {
		p.bridge.Status.Driver.Turn = nil
	}
}

// setRollout also serves a pass that is paused or got nowhere, as its turn runs out all the same.
func (p *pass) setRollout(ctx context.Context) {
	if !p.found.rollout.asked {
		p.turns.leave(ctx, client.ObjectKeyFromObject(p.bridge))
	}
	status, deployment := &p.bridge.Status.Driver, &appsv1.Deployment{}
	if err := p.owned.Get(ctx, client.ObjectKey{Namespace: p.bridge.Namespace, Name: p.driver.Meta().Name}, deployment); client.IgnoreNotFound(err) != nil {
		p.found.others = append(p.found.others, err)
		return
	}
	deployed := metav1.IsControlledBy(deployment, p.bridge)
	if deployed {
		status.Image = deploy.ControllerImage(deployment)
	}
	if status.Revision == p.driver.Revision && p.turns.excuses(p.bridge) {
		status.Turn = nil
	}

	var outcome report.Outcome
	switch turn := p.turns.heldBy(p.bridge); {
	case turn != nil:
		outcome.Err = p.judgeTurn(turn, deployment)
	case p.found.rollout.wait != nil:
		outcome.Err = p.found.rollout.wait
	case p.found.rollout.applied, deployed && p.hasRevision(deployment):
		outcome.Reason = infrav1.ReasonUpToDate
	case deployed && p.bridge.DeletionTimestamp == nil:
		outcome.Err = problem.Waiting(infrav1.ReasonPostponed,
			"this bridge cannot take the new CSI driver now, and holds up no other; end its pause, or see its condition Ready")
	}
	p.report.Set(infrav1.DriverUpToDateCondition, outcome)
}

// judgeTurn says what a turn waits for. One that has failed stays so until it ends, or a flapping pod would let others in.
func (p *pass) judgeTurn(turn *infrav1.Turn, deployment *appsv1.Deployment) error {
	awaited := fmt.Sprintf("the tenant's DaemonSet %s/%s", deploy.TenantNamespace, deploy.NodeName)
	if p.awaitsController(deployment) {
		awaited = fmt.Sprintf("Deployment %s/%s", p.bridge.Namespace, p.driver.Meta().Name)
		trouble := problem.As(deploymentTrouble(deployment, deployment))
		turn.Failed = turn.Failed || p.hasRevision(deployment) && trouble != nil && trouble.Stalled
	}
	if turn.Failed = turn.Failed || !p.report.Before(turn.StartTime.Add(p.options.RolloutTimeout)); !turn.Failed {
		return problem.Waiting(infrav1.ReasonRollingOut, "waiting up to %s for %s to run the new CSI driver", p.options.RolloutTimeout, awaited)
	}
	remedy := "see its pods and the condition Ready"
	if meta.IsStatusConditionTrue(p.bridge.Status.Conditions, clusterv1.PausedCondition) {
		remedy = "end the pause"
	}
	return problem.Stalled(infrav1.ReasonRolloutFailed, "%s has not got ready with the new CSI driver, so no other bridge gets that; %s, roll Berth back, or let the others go on with: %s",
		awaited, remedy, p.turns.howToExcuse(client.ObjectKeyFromObject(p.bridge)))
}
