package network

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/backend"
)

const (
	// APIServerPort is where the API server listens in each control plane VM.
	APIServerPort = 6443
	// talosPort is that of Talos's own API, which takes only the cluster's certificates.
	talosPort = 50000
)

// family holds the ranges of one IP family.
type family struct {
	all string
	// private are the ranges that clusters take for their Pods and Services, and linkLocal that of metadata services.
	private, linkLocal []string
}

var families = []family{
	{"0.0.0.0/0", []string{"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4"}, []string{"169.254.0.0/16"}},
	{"::/0", []string{"2001:db8::/32", "fc00::/7"}, []string{"fe80::/10"}},
}

// kubevirtNamespaces are where KubeVirt and its distributions run virt-api, through which virtctl reaches a guest's ports.
var kubevirtNamespaces = []string{"cozy-kubevirt", "harvester-system", "kubevirt", "kubevirt-hyperconverged", "openshift-cnv"}

// Isolation is what a cluster's NetworkPolicy is made from.
type Isolation struct {
	Cluster
	infrav1.Isolation
	// VMNamespaces are the infra namespaces of the cluster's VMs.
	VMNamespaces []string
	// Endpoint is the host of the cluster's API server.
	Endpoint string
	// HostedControlPlane names the control plane object, if its pods could be in the infra cluster.
	HostedControlPlane string
	// ControlPlaneKind is that of the control plane object.
	ControlPlaneKind string
	// Services are the cluster's own in the infra cluster.
	Services []*corev1.Service
	// Exports are those of the shared filesystems that its VMs were given.
	Exports []backend.Export
}

// PolicyName differs between clusters of one name.
func (c Cluster) PolicyName() string {
	return fmt.Sprintf("%s-%.4x", c.Name, sha256.Sum256([]byte(c.ID)))
}

// Policy shuts both directions, so that a cluster is safe from a neighbour that is not isolated, and that one from it.
func (i Isolation) Policy() networkingv1.NetworkPolicySpec {
	launchers := labels.Merge(i.VMs(), labels.Set{kubevirtv1.AppLabel: "virt-launcher"})
	trusted := append([]networkingv1.NetworkPolicyPeer{pods(launchers, i.VMNamespaces...)}, i.Peers...)
	if i.HostedControlPlane != "" {
		trusted = append(trusted,
			pods(labels.Set{"kamaji.clastix.io/name": i.HostedControlPlane}, i.Namespace), pods(labels.Set{clusterv1.ClusterNameLabel: i.Name}, i.Namespace))
	}
	return networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: launchers},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress: []networkingv1.NetworkPolicyIngressRule{
			{From: append(slices.Clone(trusted), pods(labels.Set{kubevirtv1.AppLabel: "virt-api"}, kubevirtNamespaces...))},
			// A balancer's traffic comes from its client, a host or a pod, so only its port tells it.
			{Ports: i.servedPorts()},
		},
		Egress: append([]networkingv1.NetworkPolicyEgressRule{
			{To: slices.Concat(trusted, i.ownAddresses(), i.outside())},
			// To anywhere, as a resolver may be a pod, a cache on the host or a server of the site.
			{Ports: []networkingv1.NetworkPolicyPort{port(corev1.ProtocolUDP, 53), port(corev1.ProtocolTCP, 53)}},
			{To: []networkingv1.NetworkPolicyPeer{pods(nil, "openshift-dns")}, Ports: []networkingv1.NetworkPolicyPort{port(corev1.ProtocolUDP, 5353), port(corev1.ProtocolTCP, 5353)}},
		}, i.toExports()...),
	}
}

// toExports admits each export's port at its address, or in the namespace of the Service that it names. A policy has no words
// for any other name.
func (i Isolation) toExports() (rules []networkingv1.NetworkPolicyEgressRule) {
	for _, export := range i.Exports {
		rule := networkingv1.NetworkPolicyEgressRule{To: addresses(export.Host), Ports: []networkingv1.NetworkPolicyPort{port(corev1.ProtocolTCP, int32(export.Port))}}
		if parts := strings.Split(export.Host, "."); len(parts) > 2 && parts[2] == "svc" {
			rule.To = append(rule.To, pods(nil, parts[1]))
		}
		if rule.To != nil && !slices.ContainsFunc(rules, func(other networkingv1.NetworkPolicyEgressRule) bool { return equality.Semantic.DeepEqual(rule, other) }) {
			rules = append(rules, rule)
		}
	}
	return rules
}

// IsOutside is true of an address that the policy takes for no part of the infra cluster.
func (i Isolation) IsOutside(address netip.Addr) bool {
	return !slices.ContainsFunc(families, func(f family) bool {
		return slices.ContainsFunc(i.closed(f), func(cidr string) bool { return netip.MustParsePrefix(cidr).Contains(address) })
	})
}

// closed keeps the default for a family of which the operator names no range.
func (i Isolation) closed(f family) (ranges []string) {
	for _, cidr := range i.InfraRanges {
		// The API server has checked them.
		if prefix, _ := netip.ParsePrefix(cidr); netip.MustParsePrefix(f.all).Overlaps(prefix) {
			ranges = append(ranges, prefix.Masked().String())
		}
	}
	if ranges == nil {
		ranges = f.private
	}
	return slices.Concat(ranges, f.linkLocal)
}

func (i Isolation) outside() (peers []networkingv1.NetworkPolicyPeer) {
	for _, f := range families {
		peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: f.all, Except: i.closed(f)}})
	}
	return peers
}

// ownAddresses are those of the control plane. A load balancer's are left out, as a tenant may share one with others.
func (i Isolation) ownAddresses() []networkingv1.NetworkPolicyPeer {
	hosts := []string{i.Endpoint}
	for _, service := range i.Services {
		if !i.Owns(service) {
			hosts = append(hosts, service.Spec.ClusterIPs...)
			for _, ingress := range service.Status.LoadBalancer.Ingress {
				hosts = append(hosts, ingress.IP)
			}
		}
	}
	return addresses(slices.Compact(slices.Sorted(slices.Values(hosts)))...)
}

// addresses passes over the hosts that are names.
func addresses(hosts ...string) (peers []networkingv1.NetworkPolicyPeer) {
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: netip.PrefixFrom(address, address.BitLen()).String()}})
		}
	}
	return peers
}

func (i Isolation) servedPorts() []networkingv1.NetworkPolicyPort {
	ports := []networkingv1.NetworkPolicyPort{port(corev1.ProtocolTCP, APIServerPort)}
	if i.ControlPlaneKind == "TalosControlPlane" {
		// Its provider bootstraps each machine from the management cluster, whose address is not known.
		ports = append(ports, port(corev1.ProtocolTCP, talosPort))
	}
	for _, service := range i.Services {
		for _, p := range service.Spec.Ports {
			ports = append(ports, port(p.Protocol, p.TargetPort.IntVal))
		}
	}
	order := func(a, b networkingv1.NetworkPolicyPort) int {
		return cmp.Or(cmp.Compare(a.Port.IntVal, b.Port.IntVal), cmp.Compare(*a.Protocol, *b.Protocol))
	}
	slices.SortFunc(ports, order)
	return slices.CompactFunc(ports, func(a, b networkingv1.NetworkPolicyPort) bool { return order(a, b) == 0 })
}

func port(protocol corev1.Protocol, number int32) networkingv1.NetworkPolicyPort {
	return networkingv1.NetworkPolicyPort{Protocol: &protocol, Port: new(intstr.FromInt32(number))}
}

func pods(selector labels.Set, namespaces ...string) networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{
		PodSelector: &metav1.LabelSelector{MatchLabels: selector},
		NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: namespaces},
		}},
	}
}
