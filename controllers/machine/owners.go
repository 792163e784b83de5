package machine

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/site"
)

// findOwners reads the Machine and the Cluster, as far as they exist.
func (p *pass) findOwners(ctx context.Context) (err error) {
	if p.owner, err = util.GetOwnerMachine(ctx, p.Client, p.machine.ObjectMeta); client.IgnoreNotFound(err) != nil {
		return err
	}
	name := p.machine.Labels[clusterv1.ClusterNameLabel]
	if p.owner != nil {
		name = p.owner.Spec.ClusterName
	}
	p.Parents, err = site.FindParents(ctx, p.Client, p.machine.Namespace, name)
	return err
}

// identify waits until the owners are there to say whose the VM is, and in which infra cluster.
func (p *pass) identify(ctx context.Context) (owner vms.Owner, sites []site.Site, err error) {
	switch {
	case p.owner == nil:
		return owner, nil, problem.Waiting(infrav1.ReasonWaitingForMachine, "waiting for a Machine to own this KubevirtMachine")
	case p.Cluster == nil:
		return owner, nil, problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.owner.Spec.ClusterName)
	}
	if sites, err = p.OfMachine(p.machine); err != nil {
		return owner, nil, err
	}
	id, err := identity.Ensure(ctx, p.Client, p.Cluster)
	owner = vms.OwnerOf(p.machine)
	// Only a VM that exists keeps the ID that it was made with. A new one gets none that a template could have brought.
	if owner.ClusterName = p.Cluster.Name; owner.ClusterID == "" || p.machine.Spec.ProviderID == "" {
		owner.ClusterID = id
	}
	return owner, sites, err
}
