package cluster

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers/internal/report"
	"github.com/capi-berth/berth/internal/infracluster"
)

// maxFailureDomains is Cluster API's limit.
const maxFailureDomains = 100

// findings are what a pass came to. After ownerErr or infraErr it has taken no further step.
type findings struct {
	ownerErr, infraErr error
	endpoint           report.Outcome
	domains            domains
}

func (p *pass) setStatus(found findings) {
	if found.ownerErr == nil {
		p.setInfraReachable(found)
	}
	p.setLoadBalancerAvailable(found.endpoint)
	p.setFailureDomains(found.domains)
	// Together, as the control plane picks its first zone the moment that the cluster is provisioned.
	if status := &p.InfraCluster.Status; found.domains.known && found.endpoint.Err == nil {
		status.Ready, status.Initialization.Provisioned = true, new(true)
	}
	p.setReady(found)
}

func (p *pass) setInfraReachable(found findings) {
	var serviceErr error
	if infracluster.IsUnavailable(found.endpoint.Err) {
		serviceErr = found.endpoint.Err
	}
	p.report.Set(infrav1.InfraReachableCondition, report.Outcome{Err: cmp.Or(found.infraErr, serviceErr), Reason: infrav1.ReasonConnected})
}

func (p *pass) setLoadBalancerAvailable(endpoint report.Outcome) {
	// The Service has not gone just because it cannot be seen.
	if !p.InfraCluster.Status.Ready || !infracluster.IsUnavailable(endpoint.Err) {
		p.report.Set(infrav1.LoadBalancerAvailableCondition, endpoint)
	}
}

// setFailureDomains leaves the published domains as they are while they are not known.
func (p *pass) setFailureDomains(found domains) {
	p.report.Set(infrav1.FailureDomainsResolvedCondition, found.Outcome)
	if !found.known {
		return
	}
	var published []clusterv1.FailureDomain
	for _, zone := range sets.List(found.zones) {
		published = append(published, clusterv1.FailureDomain{Name: zone, ControlPlane: new(found.forControlPlane.Has(zone))})
	}
	p.InfraCluster.Status.FailureDomains = published[:min(len(published), maxFailureDomains)]
}

func (p *pass) setReady(found findings) {
	switch provisioned := p.InfraCluster.Status.Ready; {
	case found.ownerErr != nil:
		p.report.Set(clusterv1.ReadyCondition, report.Outcome{Err: found.ownerErr})
	case found.infraErr != nil && provisioned:
		// It has lost nothing just because it cannot be seen.
	case found.infraErr != nil:
		p.report.Summarize(infrav1.InfraReachableCondition)
	case provisioned:
		p.report.Summarize(infrav1.LoadBalancerAvailableCondition)
	default:
		p.report.Summarize(infrav1.LoadBalancerAvailableCondition, infrav1.FailureDomainsResolvedCondition)
	}
}
