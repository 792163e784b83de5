package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/topology"
	"github.com/capi-berth/berth/internal/site"
)

// talosControlPlane picks among all failure domains, also those that are not for a control plane.
const talosControlPlane = "TalosControlPlane"

// fit says where the machines of one template can go.
type fit struct {
	zones sets.Set[string]
	// closed are those of the zones in which no host takes a new VM now.
	closed sets.Set[string]
	// denied names the permissions whose lack hid the template's disks.
	denied []string
	// unseen says why some worker template's own infra cluster could not be read.
	unseen error
}

// domains are the zones to publish, if they are known. They may be known although the outcome warns of something.
type domains struct {
	report.Outcome
	known                  bool
	zones, forControlPlane sets.Set[string]
}

func (p *pass) findFailureDomains(ctx context.Context) domains {
	policy := p.InfraCluster.Spec.FailureDomains
	if policy.Disabled {
		return domains{Outcome: report.Outcome{Reason: infrav1.ReasonDisabled}, known: true}
	}
	controlPlane, err := p.controlPlaneFit(ctx)
	if err != nil {
		return domains{Outcome: report.Outcome{Err: err}}
	}
	found := domains{known: true, zones: controlPlane.zones, forControlPlane: controlPlane.zones}
	// A control plane picks only for a new machine, and rolls none whose zone is withdrawn.
	if open := controlPlane.zones.Difference(controlPlane.closed); open.Len() > 0 && controlPlane.closed.Len() > 0 {
		found.forControlPlane = open
		found.Message = "no host takes a new VM in failure domain " + strings.Join(sets.List(controlPlane.closed), ", ") +
			", so new control plane machines go elsewhere"
	}
	var workers fit
	if len(policy.Zones) > 0 {
		found.Reason, found.zones, controlPlane.denied = infrav1.ReasonListed, sets.New(policy.Zones...), nil
	} else if workers, err = p.workerFit(ctx); err != nil {
		return domains{Outcome: report.Outcome{Err: err}}
	} else {
		found.Reason, found.Err, found.zones = infrav1.ReasonDerived, workers.unseen, workers.zones.Union(controlPlane.zones)
	}
	if p.Cluster.Spec.ControlPlaneRef.Kind == talosControlPlane {
		found.zones = found.forControlPlane
	}
	if denied := sets.New(slices.Concat(controlPlane.denied, workers.denied)...); denied.Len() > 0 {
		found.Err = problem.Stalled(infrav1.ReasonPermissionDenied,
			"the infra credential may not %s, so some templates give no zones; grant that, or list spec.failureDomains.zones", strings.Join(sets.List(denied), " or "))
	}
	return found
}

func (p *pass) controlPlaneFit(ctx context.Context) (fit, error) {
	name, err := p.controlPlaneTemplate(ctx)
	if err != nil || name == "" {
		return fit{}, err
	}
	found, _, err := p.fitByName(ctx, name)
	if err != nil {
		return fit{}, fmt.Errorf("the control plane's KubevirtMachineTemplate %s: %w", name, err)
	}
	return found, nil
}

func (p *pass) workerFit(ctx context.Context) (fit, error) {
	names, err := p.workerTemplates(ctx)
	if err != nil {
		return fit{}, err
	}
	all := fit{zones: sets.New[string]()}
	for _, name := range names {
		found, elsewhere, err := p.fitByName(ctx, name)
		if err != nil {
			err = fmt.Errorf("KubevirtMachineTemplate %s: %w", name, err)
		}
		// A template's own trouble is its machines' to report, and must not hold up the cluster.
		switch {
		case err == nil:
			all.zones, all.denied = all.zones.Union(found.zones), append(all.denied, found.denied...)
		case infracluster.IsVerdict(err):
		case elsewhere:
			// Any zone that is published may be one of its own.
			for _, domain := range p.InfraCluster.Status.FailureDomains {
				all.zones.Insert(domain.Name)
			}
			all.unseen = cmp.Or(all.unseen, err)
		default:
			return fit{}, err
		}
	}
	return all, nil
}

// fitByName also reports whether the template names another site than the cluster's.
func (p *pass) fitByName(ctx context.Context, name string) (_ fit, elsewhere bool, _ error) {
	template := &infrav1.KubevirtMachineTemplate{}
	if err := p.templates.Get(ctx, client.ObjectKey{Namespace: p.Cluster.Namespace, Name: name}, template); apierrors.IsNotFound(err) {
		return fit{}, false, problem.Waiting(infrav1.ReasonWaitingForTemplate, "it does not exist yet")
	} else if err != nil {
		return fit{}, false, err
	}
	at, err := p.OfTemplate(template)
	if err != nil {
		return fit{}, false, err
	}
	found, err := p.fit(ctx, at, &template.Spec.Template.Spec)
	return found, at.Cluster == nil || at.Namespace != "", err
}

// fit asks, for each candidate zone, the very question that the machine controller would ask of a machine there.
func (p *pass) fit(ctx context.Context, at site.Site, spec *infrav1.KubevirtMachineSpec) (fit, error) {
	infra, err := at.Connect(ctx, p.session)
	if err != nil {
		return fit{}, err
	}
	request := topology.Request{Machine: spec, Keys: p.Keys}
	anywhere, err := topology.Decide(ctx, vms.Inventory(infra), request)
	if err != nil {
		return fit{}, err
	}

	found := fit{zones: sets.New[string](), closed: sets.New[string](), denied: anywhere.Denied}
	for _, request.FailureDomain = range p.candidates(anywhere) {
		decision, err := topology.Decide(ctx, vms.Inventory(infra), request)
		if infracluster.IsVerdict(err) {
			continue
		}
		if err != nil {
			return fit{}, err
		}
		vmi := decision.Spec(spec)
		if !decision.Hosts.Exclude(vmi) {
			found.zones.Insert(request.FailureDomain)
		}
		if decision.Hosts.Closed(vmi) {
			found.closed.Insert(request.FailureDomain)
		}
	}
	return found, nil
}

func (p *pass) candidates(decision topology.Decision) []string {
	switch listed := p.InfraCluster.Spec.FailureDomains.Zones; {
	case len(listed) > 0:
		return listed
	case len(decision.Denied) > 0:
		return nil // A guess could send a machine where its disks cannot be.
	case len(decision.Zones) > 0:
		return decision.Zones
	}
	return decision.Hosts.Places().Zones()
}
