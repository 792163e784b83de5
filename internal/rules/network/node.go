package network

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// What a kubelet with --cloud-provider=external puts on its Node. The annotation is its --node-ip.
const (
	UninitializedTaint   = "node.cloudprovider.kubernetes.io/uninitialized"
	ProvidedIPAnnotation = "alpha.kubernetes.io/provided-node-ip"
)

// IsUninitialized is true of the taint that keeps pods off a Node until it has its provider ID and addresses.
func IsUninitialized(taint corev1.Taint) bool { return taint.Key == UninitializedTaint }

// LeavesAddresses is true of a Node whose kubelet does not keep its addresses. Any other would undo what Berth wrote.
func LeavesAddresses(node *corev1.Node) bool {
	_, marked := node.Annotations[infrav1.ExternalCloudProviderAnnotation]
	return marked || node.Annotations[ProvidedIPAnnotation] != "" || slices.ContainsFunc(node.Spec.Taints, IsUninitialized)
}

// NodeAddresses returns a machine's addresses for its Node, or nil while it has no IP address. The kubelet's own choice
// replaces the internal addresses of that family.
func NodeAddresses(node *corev1.Node, machine []clusterv1.MachineAddress) (addresses []corev1.NodeAddress) {
	var provided []netip.Addr
	for text := range strings.SplitSeq(node.Annotations[ProvidedIPAnnotation], ",") {
		if ip, err := netip.ParseAddr(text); err == nil && !ip.IsUnspecified() {
			provided, addresses = append(provided, ip), append(addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: ip.String()})
		}
	}
	for _, address := range machine {
		ip, err := netip.ParseAddr(address.Address)
		replaced := address.Type == clusterv1.MachineInternalIP && slices.ContainsFunc(provided, func(own netip.Addr) bool { return own.Is4() == ip.Is4() })
		if err == nil && !replaced {
			addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeAddressType(address.Type), Address: address.Address})
		}
	}
	if addresses == nil {
		return nil
	}
	return append(addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: node.Name})
}
