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
	"github.com/capi-berth/berth/controllers/internal/report"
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
		err = p.checkZoneOpen(decision)
	}
	if infracluster.IsVerdict(err) && problem.As(err).Stalled {
		if err := p.leaveWithdrawnZone(ctx, request); err != nil {
			return decision, err
		}
	}
	p.countRefusal(err)
	p.found.topology = report.Outcome{Err: err, Reason: infrav1.ReasonResolved, Message: decision.Reason}
	return decision, err
}

// checkZoneOpen keeps a control plane machine from being tied to a zone that cannot run it, where it has a choice.
func (p *pass) checkZoneOpen(decision topology.Decision) error {
	zone := p.owner.Spec.FailureDomain
	elsewhere := slices.ContainsFunc(p.Cluster.Status.FailureDomains, func(domain clusterv1.FailureDomain) bool {
		return domain.Name != zone && ptr.Deref(domain.ControlPlane, false)
	})
	if zone == "" || !p.replaceable() || !elsewhere {
		return nil
	}
	if !decision.Hosts.Closed(decision.Spec(&p.machine.Spec)) {
		return nil
	}
	return problem.Stalled(infrav1.ReasonUnschedulable, "no host takes a new VM in failure domain %s; uncordon one", zone)
}

// replaceable is true of a machine whose control plane makes another when it goes.
func (p *pass) replaceable() bool {
	maker := metav1.GetControllerOf(p.owner)
	return util.IsControlPlaneMachine(p.owner) && maker != nil && maker.Kind == p.Cluster.Spec.ControlPlaneRef.Kind
}

// nameFailureDomain tells why the scheduler looks at so few hosts.
func (p *pass) nameFailureDomain(err error) error {
	if cause := problem.As(err); cause != nil && cause.Reason == infrav1.ReasonUnschedulable && p.owner.Spec.FailureDomain != "" {
		return problem.Stalled(cause.Reason, "in failure domain %s, %s", p.owner.Spec.FailureDomain, cause.Message)
	}
	return err
}

// leaveWithdrawnZone frees a rollout. A control plane whose template changes picks a zone for the new machine before
// it learns that the zone no longer fits, and would then wait for that machine for ever. The machine has no VM, so
// nothing is lost by deleting it, and the control plane picks again from the zones that remain.
func (p *pass) leaveWithdrawnZone(ctx context.Context, request topology.Request) error {
	zone := request.FailureDomain
	offered := slices.ContainsFunc(p.Cluster.Status.FailureDomains, func(domain clusterv1.FailureDomain) bool {
		return domain.Name == zone && ptr.Deref(domain.ControlPlane, false)
	})
	if zone == "" || !p.replaceable() || offered {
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
	p.Recorder.Eventf(p.owner, nil, corev1.EventTypeNormal, "ZoneWithdrawn", "Delete",
		"Deleting this Machine before it gets a VM: it cannot run in failure domain %s, which is no longer offered", zone)
	return client.IgnoreNotFound(p.Client.Delete(ctx, p.owner, client.Preconditions{UID: &p.owner.UID}))
}

// readPlacement returns the decision that the VM carries, which is nil for an adopted VM that cannot be judged yet.
func (p *pass) readPlacement(ctx context.Context) (*record.Placement, report.Outcome) {
	if err := p.adopt(ctx, p.found.VM); err != nil {
		return nil, report.Outcome{Err: err}
	}
	placement, err := record.ReadPlacement(p.found.VM)
	if err != nil {
		return nil, report.Outcome{Err: problem.Stalled(infrav1.ReasonInvalidRecord, "%v", err)}
	}
	return placement, report.Outcome{Err: p.checkPlacement(ctx, p.found.State, placement), Reason: infrav1.ReasonResolved, Message: placement.Reason}
}

func (p *pass) checkPlacement(ctx context.Context, state vms.State, placement *record.Placement) error {
	if state.Host() == "" && state.VM.Spec.Template != nil {
		hosts, err := vms.ReadHosts(ctx, p.infra, p.Keys)
		if err != nil {
			return err
		}
		if hosts.Exclude(&state.VM.Spec.Template.Spec) {
			return problem.Stalled(infrav1.ReasonNoMatchingHost,
				"no host has the labels that VirtualMachine %s requires (%s); label a host, or replace the machine from a template "+
					"whose disks and selectors fit one, or that has placement.diskAffinity None",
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
