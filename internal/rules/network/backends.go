package network

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/capi-berth/berth/internal/rules/reported"
)

const (
	// SliceManager is the managed-by label of Berth's EndpointSlices.
	SliceManager = "berth.cluster.x-k8s.io"
	// maxEndpoints is what an EndpointSlice holds.
	maxEndpoints = 1000
	// autoscalerTaint is on a Node that the cluster autoscaler is about to delete.
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"
)

// Worker is a worker's running VMI. It comes from the infra cluster alone, so no tenant object can lead traffic anywhere else.
type Worker struct {
	VMI  corev1.ObjectReference
	Host string
	// Addresses are on the network that takes the traffic, best first. There may be none in a migration, and the last then holds.
	Addresses []netip.Addr
}

// TakesTraffic is true of a tenant Node that a load balancer may use.
func TakesTraffic(node *corev1.Node) bool {
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	return !excluded && node.DeletionTimestamp == nil &&
		!slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == autoscalerTaint }) &&
		reported.NodeReady(node).Status == corev1.ConditionTrue
}

// Members returns which of the Nodes that take traffic get a Service's, given its EndpointSlices in the tenant.
func Members(tenant *corev1.Service, nodes sets.Set[string], own []*discoveryv1.EndpointSlice) sets.Set[string] {
	// Cilium serves a Gateway on every Node, and shows that by a Service without a selector or by an endpoint without a Node.
	if tenant.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || len(tenant.Spec.Selector)+len(own) == 0 {
		return nodes
	}
	withPod := sets.New[string]()
	for _, slice := range own {
		for _, endpoint := range slice.Endpoints {
			switch {
			case !ptr.Deref(endpoint.Conditions.Ready, true):
			case endpoint.NodeName == nil:
				return nodes
			default:
				withPod.Insert(*endpoint.NodeName)
			}
		}
	}
	return nodes.Intersection(withPod)
}

// LastMembers returns the workers that an infra Service's EndpointSlices list, which stand in while the tenant cannot be read.
func LastMembers(last []*discoveryv1.EndpointSlice) sets.Set[string] {
	members := sets.New[string]()
	for _, slice := range last {
		for _, endpoint := range slice.Endpoints {
			if endpoint.TargetRef != nil {
				members.Insert(endpoint.TargetRef.Name)
			}
		}
	}
	return members
}

// Slices returns the EndpointSlices of an infra Service, given the last ones. It has none if it has a selector.
func (c Cluster) Slices(infra *corev1.Service, workers []Worker, members sets.Set[string], last []*discoveryv1.EndpointSlice) (all []*discoveryv1.EndpointSlice) {
	if len(infra.Spec.Selector) > 0 {
		return nil
	}
	var ports []discoveryv1.EndpointPort
	for _, port := range infra.Spec.Ports {
		ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, AppProtocol: port.AppProtocol, Port: &port.TargetPort.IntVal})
	}
	for _, family := range infra.Spec.IPFamilies {
		addressType := discoveryv1.AddressType(family)
		listed := endpoints(addressType, workers, members, last)
		// One is made even if it is empty, which tells a balancer that there is no backend.
		for start := 0; start == 0 || start < len(listed); start += maxEndpoints {
			all = append(all, &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: infra.Namespace, Name: fmt.Sprintf("%s-%s-%d", infra.Name, strings.ToLower(string(family)), start/maxEndpoints),
					Labels:          labels.Merge(c.Labels(), labels.Set{discoveryv1.LabelServiceName: infra.Name, discoveryv1.LabelManagedBy: SliceManager}),
					OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: infra.Name, UID: infra.UID, Controller: new(true)}},
				},
				AddressType: addressType, Ports: ports, Endpoints: listed[start:min(start+maxEndpoints, len(listed))],
			})
		}
	}
	return all
}

func endpoints(family discoveryv1.AddressType, workers []Worker, members sets.Set[string], last []*discoveryv1.EndpointSlice) (listed []discoveryv1.Endpoint) {
	for _, worker := range workers {
		if !members.Has(worker.VMI.Name) {
			continue
		}
		if address := worker.address(family, last); address != "" {
			listed = append(listed, discoveryv1.Endpoint{
				Addresses: []string{address}, NodeName: &worker.Host, TargetRef: &worker.VMI,
				Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true), Terminating: new(false)},
			})
		}
	}
	return listed
}

func (w Worker) address(family discoveryv1.AddressType, last []*discoveryv1.EndpointSlice) string {
	for _, address := range w.Addresses {
		// A guest can report any address, and the API server refuses a whole slice for one of another kind.
		if address.IsGlobalUnicast() && !address.Is4In6() && address.Zone() == "" && address.Is4() == (family == discoveryv1.AddressTypeIPv4) {
			return address.String()
		}
	}
	if len(w.Addresses) > 0 {
		return ""
	}
	for _, slice := range last {
		for _, endpoint := range slice.Endpoints {
			if slice.AddressType == family && endpoint.TargetRef != nil && endpoint.TargetRef.UID == w.VMI.UID {
				return endpoint.Addresses[0]
			}
		}
	}
	return ""
}
