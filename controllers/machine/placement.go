package machine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// decide places a machine that has no VM yet.
func (p *pass) decide(ctx context.Context) (topology.Decision, error) {
	request := topology.Request{Machine: &p.machine.Spec, FailureDomain: p.owner.Spec.FailureDomain, Keys: p.Keys}
	decision, err := topology.Decide(ctx, vms.Inventory(p.infra), request)
	if err == nil {
		p.report.True(infrav1.TopologyResolvedCondition, infrav1.ReasonResolved, decision.Reason)
		return decision, nil
	}
	if infracluster.IsVerdict(err) && problem.As(err).Stalled {
		if err := p.leaveWithdrawnZone(ctx, request); err != nil {
			return decision, err
		}
	}
	p.countRefusal(err)
	return decision, p.report.Fail(infrav1.TopologyResolvedCondition, err)
}

// leaveWithdrawnZone frees a rollout. A control plane whose template changes picks a zone for the new machine before
// it learns that the zone no longer fits, and would then wait for that machine for ever. The machine has no VM, so
// nothing is lost by deleting it, and the control plane picks again from the zones that remain.
func (p *pass) leaveWithdrawnZone(ctx context.Context, request topology.Request) error {
	zone := request.FailureDomain
	maker := metav1.GetControllerOf(p.owner)
	replaceable := util.IsControlPlaneMachine(p.owner) && maker != nil && maker.Kind == p.cluster.Spec.ControlPlaneRef.Kind
	offered := slices.ContainsFunc(p.cluster.Status.FailureDomains, func(domain clusterv1.FailureDomain) bool {
		return domain.Name == zone && ptr.Deref(domain.ControlPlane, false)
	})
	if zone == "" || !replaceable || offered {
		return nil
	}
	request.FailureDomain = ""
	if _, err := topology.Decide(ctx, vms.Inventory(p.infra), request); err != nil {
		// The zone is not the only obstacle, so a new machine would fare no better.
		return problem.Transient(err)
	}
	if state, err := vms.Observe(ctx, p.infra, vms.OwnerOf(p.machine)); err != nil || state.VM != nil {
		return err
	}
	p.recorder.Eventf(p.owner, nil, corev1.EventTypeNormal, "ZoneWithdrawn", "Delete",
		"Deleting this Machine before it gets a VM: its template does not fit zone %s, which is no longer offered", zone)
	return client.IgnoreNotFound(p.client.Delete(ctx, p.owner, client.Preconditions{UID: &p.owner.UID}))
}

// reportPlacement returns the decision that the VM carries, which is nil for an adopted VM that cannot be judged yet.
func (p *pass) reportPlacement(ctx context.Context, state vms.State) (*record.Placement, error) {
	if err := p.adopt(ctx, state.VM); err != nil {
		_ = p.report.Fail(infrav1.TopologyResolvedCondition, err)
		if cause := problem.As(err); cause != nil && cause.Stalled {
			return nil, nil // This may last, and the Node must not wait for it.
		}
		return nil, err
	}
	placement, err := record.ReadPlacement(state.VM)
	if err != nil {
		return nil, p.report.Fail(infrav1.TopologyResolvedCondition, problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err))
	}
	p.machine.Status.FailureDomain = placement.Zone

	if err := p.placementFinding(ctx, state, placement); err != nil {
		// Only reported: a watch ends it, and it must not keep the Node from what is known.
		_ = p.report.Fail(infrav1.TopologyResolvedCondition, err)
	} else {
		p.report.True(infrav1.TopologyResolvedCondition, infrav1.ReasonResolved, placement.Reason)
	}
	return placement, nil
}

func (p *pass) placementFinding(ctx context.Context, state vms.State, placement *record.Placement) error {
	if state.Host() == "" && state.VM.Spec.Template != nil {
		hosts, err := vms.ReadHosts(ctx, p.infra)
		if err != nil {
			return err
		}
		if hosts.Exclude(&state.VM.Spec.Template.Spec) {
			return problem.Stalled(infrav1.ReasonNoMatchingHost,
				"no host has the labels that VirtualMachine %s requires (%s); label a host, or set placement.diskAffinity to None in the template",
				client.ObjectKeyFromObject(state.VM), requirements(state))
		}
	}
	if len(placement.Denied) > 0 {
		return problem.Stalled(infrav1.ReasonPermissionDenied,
			"the machine was placed without knowing all its disks, as the infra credential may not %s; grant that, and new machines get their labels",
			strings.Join(placement.Denied, " or "))
	}
	return nil
}

// requirements spells out a VM's node selector and required affinity.
func requirements(state vms.State) string {
	spec := &state.VM.Spec.Template.Spec
	var parts []string
	for key, value := range spec.NodeSelector {
		parts = append(parts, key+"="+value)
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, e := range term.MatchExpressions {
				parts = append(parts, fmt.Sprintf("%s %s %v", e.Key, e.Operator, e.Values))
			}
		}
	}
	slices.Sort(parts)
	return strings.Join(slices.Compact(parts), ", ")
}
