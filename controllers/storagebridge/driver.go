package storagebridge

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/internal/problem"
)

// concernsDriver keeps the tenant's other DaemonSets from waking the bridge.
var concernsDriver = predicate.NewPredicateFuncs(func(obj client.Object) bool { return isOldPlugin(obj.(*appsv1.DaemonSet)) })

// syncDriver runs the CSI driver. Its steps fail apart, so that trouble with one cluster lets no other token expire.
func (p *pass) syncDriver(ctx context.Context, t *tenant, snapshots []controller.SnapshotClass) {
	found, deployment := &p.found, &appsv1.Deployment{}
	nodesErr, controllerErr := p.syncNodes(ctx, t), p.syncPolicy(ctx, snapshots)
	found.others = append(found.others, nodesErr, controllerErr)
	if err := p.mayInstall(ctx, t, deployment); err != nil {
		found.controller.Err, found.nodePlugin.Err = err, err
		return
	}
	var wiring *deploy.Wiring
	if wiring, found.credentials = p.syncCredentials(ctx, t); controllerErr != nil {
		wiring = nil
	}
	admitted := p.admit(ctx, t, wiring, deployment)
	if controllerErr == nil {
		controllerErr = p.syncController(ctx, wiring, admitted, deployment)
	}
	pluginErr := p.syncNodePlugin(ctx, t, admitted && (p.edited(wiring) || !p.awaitsController(deployment)))
	if admitted {
		p.endTurn(ctx, t, deployment)
	}
	// An edit stays one until both workloads have it.
	if status := &p.bridge.Status.Driver; wiring != nil && (status.Settings == "" || found.rollout.applied && problem.Transient(pluginErr) == nil) {
		status.Settings = p.driver.Settings(*wiring)
	}
	if nodesErr != nil && problem.Transient(pluginErr) == nil {
		pluginErr = nodesErr // A plugin cannot get ready on a Node without a record.
	}
	found.controller = report.Outcome{Err: controllerErr, Reason: infrav1.ReasonAvailable}
	found.nodePlugin = report.Outcome{Err: pluginErr, Reason: infrav1.ReasonAvailable}
}

// syncPolicy keeps what the stored policy says of classes that this pass does not know, as after a move during an outage.
func (p *pass) syncPolicy(ctx context.Context, snapshots []controller.SnapshotClass) error {
	live := &corev1.ConfigMap{}
	if err := p.readOwned(ctx, p.driver.Meta().Name, live); err != nil {
		return err
	}
	var stored controller.Config
	if json.Unmarshal([]byte(live.Data[deploy.ConfigKey]), &stored) != nil {
		stored = controller.Config{}
	}
	spec, status := p.bridge.Spec, p.bridge.Status
	config := controller.Config{
		PropagatedOnly: spec.Enforcement == infrav1.EnforcementPropagated, Overrides: spec.Overrides, ZoneKeys: p.Keys.Zone, RegionKeys: p.Keys.Region,
		Include: spec.Include, Exclude: spec.Exclude, Limits: spec.Limits, Classes: stored.Classes, SnapshotClasses: stored.SnapshotClasses,
		SharedFilesystems: spec.SharedFilesystems,
	}
	// A status can be older than the policy, if its write was lost. Only a fallback may be replaced without a look-up.
	if p.selected || len(status.Classes) > 0 && !slices.ContainsFunc(stored.Classes, func(c infrav1.PropagatedClass) bool { return !c.Fallback }) {
		config.Classes = status.Classes
	}
	if snapshots != nil {
		config.SnapshotClasses = snapshots
	}
	for _, class := range config.Classes {
		if class.Default || class.Alias || config.DefaultClass == "" {
			config.DefaultClass = class.InfraClass
		}
	}
	wanted, err := p.driver.ConfigMap(config)
	if err == nil {
		_, err = p.keepOwned(ctx, wanted, live)
	}
	return err
}

// syncController leaves a Deployment as it is while the wiring is unknown or the bridge is not admitted, and still reports on it.
func (p *pass) syncController(ctx context.Context, wiring *deploy.Wiring, admitted bool, live *appsv1.Deployment) error {
	if wiring == nil || !admitted {
		if live.UID == "" {
			return problem.Waiting(infrav1.ReasonWaitingForCredentials, "the CSI controller is deployed once %s is true", infrav1.CredentialsReadyCondition)
		}
		return deploymentTrouble(live, live)
	}
	if err := p.pin(ctx); err != nil {
		return err
	}
	if err := p.report.Save(ctx); err != nil {
		return err
	}
	kept, err := p.keepOwned(ctx, p.driver.Deployment(*wiring), live)
	if err != nil {
		return err
	}
	p.found.rollout.applied = true
	return deploymentTrouble(kept, live)
}

// deploymentTrouble judges by the status of live, which lags behind if the Deployment was just written.
func deploymentTrouble(current metav1.Object, live *appsv1.Deployment) error {
	name, status := current.GetNamespace()+"/"+current.GetName(), live.Status
	if live.UID != current.GetUID() {
		status = appsv1.DeploymentStatus{}
	}
	observed := status.ObservedGeneration >= current.GetGeneration()
	for _, c := range status.Conditions {
		failed := c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue || c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse
		// Kubernetes does not count a generation as observed while it cannot create its ReplicaSet.
		if failed && (observed || c.Reason == "ReplicaSetCreateError") {
			return problem.Stalled(infrav1.ReasonRolloutFailed, "Deployment %s: %s; see its pods", name, strings.TrimSuffix(c.Message, "."))
		}
	}
	if !observed || status.AvailableReplicas == 0 || status.UpdatedReplicas < status.Replicas {
		return problem.Waiting(infrav1.ReasonRollingOut, "waiting for Deployment %s to run the current CSI controller; if it does not, see its pods", name)
	}
	return nil
}

// syncNodePlugin leaves a DaemonSet of another revision as it is, unless that may be replaced.
func (p *pass) syncNodePlugin(ctx context.Context, t *tenant, replace bool) error {
	// An old plugin that has come back, as a GitOps tool would cause, fights ours for the socket.
	if err := oldPlugin(ctx, t); err != nil {
		return err
	}
	// A status that is stale here is followed by the event of the write.
	live, err := t.daemonSet(ctx)
	if err != nil {
		return err
	}
	objects := p.driver.NodePlugin()
	if !replace && live.UID != "" && !p.hasRevision(live) {
		objects = slices.DeleteFunc(objects, func(obj client.Object) bool {
			_, isDaemonSet := obj.(*appsv1.DaemonSet)
			return isDaemonSet
		})
	}
	if _, err := p.keepInTenant(ctx, t, objects); err != nil {
		return err
	}
	return daemonSetTrouble(live)
}

// daemonSet returns the node plugin's, which is empty if there is none.
func (t *tenant) daemonSet(ctx context.Context) (*appsv1.DaemonSet, error) {
	daemonSet := &appsv1.DaemonSet{}
	return daemonSet, client.IgnoreNotFound(t.One(ctx, client.ObjectKey{Namespace: deploy.TenantNamespace, Name: deploy.NodeName}, daemonSet))
}

func daemonSetTrouble(daemonSet *appsv1.DaemonSet) error {
	status := daemonSet.Status
	if daemonSet.UID == "" || status.ObservedGeneration < daemonSet.Generation ||
		min(status.NumberReady, status.UpdatedNumberScheduled) < status.DesiredNumberScheduled {
		return problem.Waiting(infrav1.ReasonRollingOut, "waiting for the tenant's DaemonSet %s/%s to be ready on every Node; if it is not, see its pods",
			deploy.TenantNamespace, deploy.NodeName)
	}
	return nil
}
