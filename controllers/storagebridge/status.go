package storagebridge

import (
	"slices"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
)

// findings are what a pass came to. A step that it did not take leaves its zero value.
type findings struct {
	// stopped says why the pass did not get as far as the tenant.
	stopped error

	infra, guard, rules, usable                             report.Outcome
	classes, snapshots, credentials, controller, nodePlugin report.Outcome
	rulesEndangerData                                       bool
	rollout                                                 rollout
	// others are the errors that no condition tells of.
	others []error
}

func (p *pass) setStatus() {
	found := &p.found
	p.report.Set(infrav1.InfraReachableCondition, found.infra)
	p.report.Set(infrav1.NamespaceGuardedCondition, found.guard)
	p.report.Set(infrav1.ClassRulesMatchedCondition, found.rules)
	p.report.Set(infrav1.ClassesPropagatedCondition, found.classes)
	p.report.Set(infrav1.SnapshotClassesPropagatedCondition, found.snapshots)
	p.report.Set(infrav1.ClassesUsableCondition, found.usable)
	p.report.Set(infrav1.CredentialsReadyCondition, found.credentials)
	p.report.Set(infrav1.ControllerReadyCondition, found.controller)
	p.report.Set(infrav1.NodePluginReadyCondition, found.nodePlugin)
	p.setReady()
}

func (p *pass) setReady() {
	if p.found.stopped != nil || p.bridge.DeletionTimestamp != nil {
		p.report.Set(clusterv1.ReadyCondition, report.Outcome{Err: p.found.stopped})
		return
	}
	needed := []string{
		infrav1.ClassesPropagatedCondition, infrav1.CredentialsReadyCondition, infrav1.ControllerReadyCondition,
		infrav1.NodePluginReadyCondition, infrav1.SnapshotClassesPropagatedCondition,
	}
	if p.found.rulesEndangerData {
		needed = slices.Insert(needed, 0, infrav1.ClassRulesMatchedCondition)
	}
	p.report.Summarize(needed...)
}
