package network

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

const (
	// nameLength is that of Kubernetes' default name for a load balancer.
	nameLength = 32
	// maxPorts is what an EndpointSlice holds.
	maxPorts = 100
)

// LoadBalancers are the rules for one cluster's load balancers.
type LoadBalancers struct {
	Cluster
	infrav1.TenantLoadBalancers
}

// NeedsLoadBalancer is true of a tenant's Service that is Berth's to serve.
func NeedsLoadBalancer(tenant *corev1.Service) bool {
	return tenant.Spec.Type == corev1.ServiceTypeLoadBalancer && tenant.Spec.LoadBalancerClass == nil && tenant.DeletionTimestamp == nil
}

// InfraName returns the name of a tenant Service's infra Service.
func InfraName(tenant *corev1.Service) string {
	name := "a" + strings.ReplaceAll(string(tenant.UID), "-", "")
	return name[:min(len(name), nameLength)]
}

// Owns is true of the cluster's load balancers. Its control plane Service is none.
func (c Cluster) Owns(infra *corev1.Service) bool {
	return c.Selector().Matches(labels.Set(infra.Labels)) && infra.Labels[infrav1.TenantServiceNameLabel] != ""
}

// Inherits is true of an infra Service that cloud-provider-kubevirt made for a Service of this cluster.
func (c Cluster) Inherits(infra, tenant *corev1.Service) bool {
	_, stamped := infra.Labels[infrav1.ClusterID]
	return !stamped && labels.SelectorFromValidatedSet(c.naming(tenant)).Matches(labels.Set(infra.Labels))
}

func (c Cluster) naming(tenant *corev1.Service) labels.Set {
	return labels.Set{clusterv1.ClusterNameLabel: c.Name, infrav1.TenantServiceNameLabel: tenant.Name, infrav1.TenantServiceNamespaceLabel: tenant.Namespace}
}

// Check refuses a Service that no infra Service could serve as it asks.
func (l LoadBalancers) Check(tenant *corev1.Service) error {
	switch spec := &tenant.Spec; {
	case slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort == 0 }):
		return problem.Stalled(infrav1.ReasonInvalidService, "traffic reaches the workers by node ports; set allocateLoadBalancerNodePorts to true, or give each port a nodePort")
	case len(spec.Ports) > maxPorts:
		return problem.Stalled(infrav1.ReasonInvalidService, "it has %d ports, and a load balancer can have %d; split the Service", len(spec.Ports), maxPorts)
	case spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && l.Backends == infrav1.BackendsSelector:
		return problem.Stalled(infrav1.ReasonInvalidService,
			"this cluster's load balancers send traffic to every worker, and one without a pod would drop it; set externalTrafficPolicy to Cluster")
	}
	return nil
}

// IgnoresAddresses is true if a Service asks for an address that it may not choose, and that the infra Service does not have.
func (l LoadBalancers) IgnoresAddresses(infra, tenant *corev1.Service) bool {
	lacks := func(ip string) bool { return !slices.Contains(infra.Spec.ExternalIPs, ip) }
	return slices.ContainsFunc(tenant.Spec.ExternalIPs, lacks) || tenant.Spec.LoadBalancerIP != "" && tenant.Spec.LoadBalancerIP != infra.Spec.LoadBalancerIP
}

// Shape sets the fields of an infra Service that follow the tenant's. It leaves what holds an address in place: other people's
// annotations, allocated ports, and whatever cannot change.
func (l LoadBalancers) Shape(infra, tenant *corev1.Service) {
	record.FollowTemplate(infra, infrav1.InfraMetadata{Annotations: l.annotations(tenant)})
	maps.Copy(infra.Labels, labels.Merge(l.naming(tenant), l.Labels()))

	spec, asked := &infra.Spec, tenant.Spec.DeepCopy()
	if infra.ResourceVersion == "" {
		// The second family follows from the policy, as a single-stack cluster refuses a Service that names two.
		spec.IPFamilies = asked.IPFamilies[:min(len(asked.IPFamilies), 1)]
		if l.LoadBalancerClass != "" {
			spec.LoadBalancerClass = &l.LoadBalancerClass
		}
	}
	// A tenant that only prefers two families, and has one, could not answer in the other.
	if spec.IPFamilyPolicy = asked.IPFamilyPolicy; len(asked.IPFamilies) < 2 {
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	spec.Type, spec.Ports, spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, ports(spec.Ports, asked.Ports), sourceRanges(tenant)
	spec.ExternalTrafficPolicy, spec.SessionAffinity, spec.SessionAffinityConfig = asked.ExternalTrafficPolicy, asked.SessionAffinity, asked.SessionAffinityConfig
	if l.AllowAddresses {
		spec.ExternalIPs, spec.LoadBalancerIP = asked.ExternalIPs, asked.LoadBalancerIP
	}
	if spec.Selector = nil; l.Backends == infrav1.BackendsSelector {
		spec.Selector = l.VMsOfRole(infrav1.RoleWorker)
	}
}

func (l LoadBalancers) annotations(tenant *corev1.Service) map[string]string {
	passed := maps.Clone(tenant.Annotations)
	maps.DeleteFunc(passed, func(key, _ string) bool {
		return strings.HasPrefix(key, "berth.cluster.x-k8s.io/") || !slices.ContainsFunc(l.AllowedAnnotations, func(allowed string) bool {
			prefix, isPattern := strings.CutSuffix(allowed, "*")
			return key == allowed || isPattern && strings.HasPrefix(key, prefix)
		})
	})
	return labels.Merge(passed, l.Annotations)
}

// ports leads each port to the tenant's node port.
func ports(existing, asked []corev1.ServicePort) []corev1.ServicePort {
	for i := range asked {
		port := &asked[i]
		port.TargetPort, port.NodePort = intstr.FromInt32(port.NodePort), 0
		if at := slices.IndexFunc(existing, func(p corev1.ServicePort) bool { return p.Port == port.Port && p.Protocol == port.Protocol }); at >= 0 {
			port.NodePort = existing[at].NodePort
		}
	}
	return asked
}

// sourceRanges also reads the annotation that preceded the field, lest a restriction be lost.
func sourceRanges(tenant *corev1.Service) []string {
	if ranges := tenant.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
		return slices.Clone(ranges)
	}
	return strings.Fields(strings.ReplaceAll(tenant.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey], ",", " "))
}
