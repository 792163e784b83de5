package record

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const networkVersion = 1

// Network lists the infra namespaces in which a KubevirtCluster may have load balancers, and NetworkPolicies.
type Network struct {
	Version int `json:"version"`
	// Of names the KubevirtCluster, since a copy of its manifest carries the record along.
	Of            string   `json:"of"`
	LoadBalancers []string `json:"loadBalancers,omitempty"`
	Policies      []string `json:"policies,omitempty"`
}

// ReadNetwork returns the record of a KubevirtCluster, which is empty if it has none of its own.
func ReadNetwork(obj metav1.Object) (Network, error) {
	network, err := read[Network](obj, infrav1.NetworkAnnotation, networkVersion)
	if network == nil || network.Of != qualifiedName(obj) {
		return Network{}, err
	}
	return *network, nil
}

// Empty is true if there is nothing to remove.
func (n Network) Empty() bool { return len(n.LoadBalancers)+len(n.Policies) == 0 }

// Write stores the record on a KubevirtCluster, or removes one that is empty.
func (n Network) Write(obj metav1.Object) {
	if n.Empty() {
		delete(obj.GetAnnotations(), infrav1.NetworkAnnotation)
		return
	}
	n.Version, n.Of = networkVersion, qualifiedName(obj)
	write(obj, infrav1.NetworkAnnotation, n)
}

func qualifiedName(obj metav1.Object) string { return obj.GetNamespace() + "/" + obj.GetName() }
