package vms

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// ReadHosts returns no hosts if the credential may not read them.
func ReadHosts(ctx context.Context, infra *infracluster.Access, keys topology.Keys) (topology.Hosts, error) {
	hosts, err := RequireHosts(ctx, infra, keys)
	if infracluster.IsUnreadable(err) {
		err = nil
	}
	return hosts, err
}

// RequireHosts wakes its caller for a host's label only if some answer has rested on that key.
func RequireHosts(ctx context.Context, infra *infracluster.Access, keys topology.Keys) (topology.Hosts, error) {
	infra.HeedHostLabels(slices.Concat(keys.Zone, keys.Region)...)
	nodes, err := infra.Hosts().List(ctx, labels.Everything())
	hosts := keys.Hosts(nodes)
	hosts.Heed = infra.HeedHostLabels
	return hosts, err
}

// Workers returns the hosts that the VMs of the owner's cluster may run on. Those of its control plane count only if it
// has no others.
func (o Owner) Workers(ctx context.Context, infra *infracluster.Access, hosts topology.Hosts) (topology.Workers, error) {
	all, err := infra.VMs().List(ctx, labels.SelectorFromSet(labels.Set{clusterv1.ClusterNameLabel: o.ClusterName}))
	workers, controlPlane := topology.Workers{}, topology.Workers{}
	for _, vm := range all {
		if !o.SharesCluster(vm) || vm.Spec.Template == nil {
			continue
		}
		group := workers
		if vm.Labels[infrav1.RoleLabel] == infrav1.RoleControlPlane {
			group = controlPlane
		}
		group.Add(topology.PlaceIn(vm.Labels), hosts.Matching(&vm.Spec.Template.Spec))
	}
	if len(workers) == 0 {
		return controlPlane, err
	}
	return workers, err
}
