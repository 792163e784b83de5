// Package policy tells what NetworkPolicies do to a connection, by the rules of Kubernetes' API reference. The lab has no CNI that enforces them.
package policy

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// End is a Pod, or without a namespace any other address.
type End struct {
	Namespace string
	Labels    map[string]string
	Address   string
}

// Connection is as a CNI sees it, after a Service's address has been replaced with a backend's.
type Connection struct {
	From, To End
	Protocol corev1.Protocol
	Port     int32
}

// rule is one of ingress or egress.
type rule struct {
	peers []networkingv1.NetworkPolicyPeer
	ports []networkingv1.NetworkPolicyPort
}

// Allows is true if the connection may both leave and arrive.
func Allows(policies []networkingv1.NetworkPolicy, c Connection) bool {
	return passes(policies, networkingv1.PolicyTypeEgress, c.From, c.To, c) && passes(policies, networkingv1.PolicyTypeIngress, c.To, c.From, c)
}

func passes(policies []networkingv1.NetworkPolicy, direction networkingv1.PolicyType, subject, other End, c Connection) bool {
	isolated := false
	for _, policy := range policies {
		if policy.Namespace != subject.Namespace || !selects(&policy.Spec.PodSelector, subject.Labels) || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		for _, r := range rules(policy.Spec, direction) {
			peerMatches := func(peer networkingv1.NetworkPolicyPeer) bool { return isPeer(peer, policy.Namespace, other) }
			portMatches := func(port networkingv1.NetworkPolicyPort) bool {
				return *port.Protocol == c.Protocol && (port.Port == nil || port.Port.IntVal == c.Port || port.EndPort != nil && port.Port.IntVal <= c.Port && c.Port <= *port.EndPort)
			}
			if (len(r.peers) == 0 || slices.ContainsFunc(r.peers, peerMatches)) && (len(r.ports) == 0 || slices.ContainsFunc(r.ports, portMatches)) {
				return true
			}
		}
	}
	return !isolated
}

func rules(spec networkingv1.NetworkPolicySpec, direction networkingv1.PolicyType) (all []rule) {
	if direction == networkingv1.PolicyTypeIngress {
		for _, r := range spec.Ingress {
			all = append(all, rule{r.From, r.Ports})
		}
		return all
	}
	for _, r := range spec.Egress {
		all = append(all, rule{r.To, r.Ports})
	}
	return all
}

// isPeer lets an address block match Pods too, as the CNIs that admit the most do. A namespace has only the label of its name.
func isPeer(peer networkingv1.NetworkPolicyPeer, namespace string, end End) bool {
	if block := peer.IPBlock; block != nil {
		contains := func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(netip.MustParseAddr(end.Address)) }
		return contains(block.CIDR) && !slices.ContainsFunc(block.Except, contains)
	}
	inNamespace := end.Namespace == namespace
	if peer.NamespaceSelector != nil {
		inNamespace = end.Namespace != "" && selects(peer.NamespaceSelector, map[string]string{corev1.LabelMetadataName: end.Namespace})
	}
	return inNamespace && (peer.PodSelector == nil || selects(peer.PodSelector, end.Labels))
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}
