package network

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Quota hands out a cluster's load balancers and their ports.
type Quota struct {
	maxServices, maxPorts, services, ports int
}

// Quota starts from the infra Services that exist, none of which is ever put out by a limit. The API server fills the limits in.
func (l LoadBalancers) Quota(existing []*corev1.Service) *Quota {
	q := &Quota{maxServices: int(ptr.Deref(l.MaxServices, 0)), maxPorts: int(ptr.Deref(l.MaxPorts, 0)), services: len(existing)}
	for _, infra := range existing {
		q.ports += len(infra.Spec.Ports)
	}
	return q
}

// Take counts what a Service asks for beyond its infra Service, which may be nil, or refuses that.
func (q *Quota) Take(infra, tenant *corev1.Service) error {
	services, ports := 1, len(tenant.Spec.Ports)
	if infra != nil {
		services, ports = 0, max(0, ports-len(infra.Spec.Ports))
	}
	switch {
	case services > 0 && q.services+services > q.maxServices:
		return problem.Stalled(infrav1.ReasonOverLimit,
			"this cluster may have %d load balancers; delete one, or have its operator raise tenantLoadBalancers.maxServices", q.maxServices)
	case ports > 0 && q.ports+ports > q.maxPorts:
		return problem.Stalled(infrav1.ReasonOverLimit,
			"this cluster's load balancers may have %d ports together; remove some, or have its operator raise tenantLoadBalancers.maxPorts", q.maxPorts)
	}
	q.services, q.ports = q.services+services, q.ports+ports
	return nil
}
