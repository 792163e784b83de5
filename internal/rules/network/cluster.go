// Package network decides what a cluster's network is in the infra cluster: the Services and backends of its tenant's load
// balancers, and the NetworkPolicy that isolates it.
package network

import (
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Cluster identifies a Cluster in terms that survive clusterctl move.
type Cluster struct{ Name, Namespace, ID string }

// VMs returns the labels of the cluster's VMs. CAPK's have no cluster ID, and the name alone can repeat in an infra namespace.
func (c Cluster) VMs() labels.Set {
	return labels.Set{clusterv1.ClusterNameLabel: c.Name, infrav1.MachineNamespaceLabel: c.Namespace}
}

// VMsOfRole narrows VMs to the workers or the control plane.
func (c Cluster) VMsOfRole(role string) labels.Set {
	return labels.Merge(c.VMs(), labels.Set{infrav1.RoleLabel: role})
}

// Labels mark the Services, EndpointSlices and NetworkPolicies that are the cluster's.
func (c Cluster) Labels() labels.Set {
	return labels.Merge(c.VMs(), labels.Set{infrav1.ClusterID: c.ID})
}

// Selector selects what has all of Labels.
func (c Cluster) Selector() labels.Selector { return labels.SelectorFromValidatedSet(c.Labels()) }
