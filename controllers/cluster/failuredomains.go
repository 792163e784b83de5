package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// maxFailureDomains is Cluster API's limit.
const maxFailureDomains = 100

// fit says where the machines of one template can go.
type fit struct {
	zones sets.Set[string]
	// denied names the permissions whose lack hid the template's disks.
	denied []string
}

// syncFailureDomains leaves the published domains as they are when it fails.
func (p *pass) syncFailureDomains(ctx context.Context) error {
	policy := p.infraCluster.Spec.FailureDomains
	if policy.Disabled {
		p.infraCluster.Status.FailureDomains = nil
		p.report.True(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonDisabled, "")
		return nil
	}
	controlPlane, err := p.controlPlaneFit(ctx)
	if err != nil {
		return p.report.Fail(infrav1.FailureDomainsResolvedCondition, err)
	}
	if len(policy.Zones) > 0 {
		p.publish(sets.New(policy.Zones...), controlPlane.zones)
		p.report.True(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonListed, "")
		return nil
	}
	workers, err := p.workerFit(ctx)
	if err != nil {
		return p.report.Fail(infrav1.FailureDomainsResolvedCondition, err)
	}

	p.publish(workers.zones.Union(controlPlane.zones), controlPlane.zones)
	if denied := sets.New(slices.Concat(controlPlane.denied, workers.denied)...); denied.Len() > 0 {
		// Only reported: the cluster works without failure domains.
		_ = p.report.Fail(infrav1.FailureDomainsResolvedCondition, problem.Stalled(infrav1.ReasonPermissionDenied,
			"the infra credential may not %s, so some templates give no zones; grant that, or list spec.failureDomains.zones",
			strings.Join(sets.List(denied), " or ")))
		return nil
	}
	p.report.True(infrav1.FailureDomainsResolvedCondition, infrav1.ReasonDerived, "")
	return nil
}

func (p *pass) publish(zones, forControlPlane sets.Set[string]) {
	var domains []clusterv1.FailureDomain
	for _, zone := range sets.List(zones) {
		domains = append(domains, clusterv1.FailureDomain{Name: zone, ControlPlane: new(forControlPlane.Has(zone))})
	}
	p.infraCluster.Status.FailureDomains = domains[:min(len(domains), maxFailureDomains)]
}

func (p *pass) controlPlaneFit(ctx context.Context) (fit, error) {
	name, err := p.controlPlaneTemplate(ctx)
	if err != nil || name == "" {
		return fit{}, err
	}
	found, err := p.fit(ctx, name)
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
		found, err := p.fit(ctx, name)
		if infracluster.IsVerdict(err) {
			continue // Its machines report it, and it must not hold up the cluster.
		}
		if err != nil {
			return fit{}, fmt.Errorf("KubevirtMachineTemplate %s: %w", name, err)
		}
		all.zones, all.denied = all.zones.Union(found.zones), append(all.denied, found.denied...)
	}
	return all, nil
}

// fit asks, for each candidate zone, the very question that the machine controller would ask of a machine there.
func (p *pass) fit(ctx context.Context, template string) (fit, error) {
	spec, err := p.machineSpec(ctx, template)
	if err != nil {
		return fit{}, err
	}
	infra, err := p.session.Connect(ctx, infracluster.Target{
		SecretRef: cmp.Or(spec.InfraClusterSecretRef, p.infraCluster.Spec.InfraClusterSecretRef),
		Namespace: spec.VirtualMachineTemplate.ObjectMeta.Namespace,
	})
	if err != nil {
		return fit{}, err
	}
	request := topology.Request{Machine: spec, Keys: p.Keys}
	anywhere, err := topology.Decide(ctx, vms.Inventory(infra), request)
	if err != nil {
		return fit{}, err
	}
	hosts, err := vms.ReadHosts(ctx, infra)
	if err != nil {
		return fit{}, err
	}

	found := fit{zones: sets.New[string](), denied: anywhere.Denied}
	for _, request.FailureDomain = range p.candidates(anywhere, hosts) {
		decision, err := topology.Decide(ctx, vms.Inventory(infra), request)
		if infracluster.IsVerdict(err) {
			continue
		}
		if err != nil {
			return fit{}, err
		}
		vmSpec, err := spec.VirtualMachineTemplate.Decode()
		if err != nil {
			return fit{}, err
		}
		vm := &kubevirtv1.VirtualMachine{Spec: *vmSpec}
		if decision.Apply(vm); !hosts.Exclude(&vm.Spec.Template.Spec) {
			found.zones.Insert(request.FailureDomain)
		}
	}
	return found, nil
}

func (p *pass) candidates(decision topology.Decision, hosts vms.Hosts) []string {
	switch listed := p.infraCluster.Spec.FailureDomains.Zones; {
	case len(listed) > 0:
		return listed
	case len(decision.Denied) > 0:
		return nil // A guess could send a machine where its disks cannot be.
	case len(decision.Zones) > 0:
		return decision.Zones
	}
	zones := sets.New[string]()
	for _, host := range hosts {
		if _, zone := p.Keys.Host(host.Labels); zone != "" {
			zones.Insert(zone)
		}
	}
	return sets.List(zones)
}
