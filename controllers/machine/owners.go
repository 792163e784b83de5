package machine

import (
	"context"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/internal/problem"
)

// findOwners reads the Machine and the Cluster, as far as they exist.
func (p *pass) findOwners(ctx context.Context) (err error) {
	if p.owner, err = util.GetOwnerMachine(ctx, p.client, p.machine.ObjectMeta); client.IgnoreNotFound(err) != nil {
		return err
	}
	name := p.machine.Labels[clusterv1.ClusterNameLabel]
	if p.owner != nil {
		name = p.owner.Spec.ClusterName
	}
	p.cluster, err = controllers.FindCluster(ctx, p.client, p.machine.Namespace, name)
	return err
}

// awaitOwners waits until the owners are there to say which infra cluster the machine is for.
func (p *pass) awaitOwners(ctx context.Context) error {
	switch {
	case p.owner == nil:
		return problem.Waiting(infrav1.ReasonWaitingForMachine, "waiting for a Machine to own this KubevirtMachine")
	case p.cluster == nil:
		return problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.owner.Spec.ClusterName)
	}
	_, err := controllers.Credential(ctx, p.client, p.machine.Spec.InfraClusterSecretRef, p.cluster)
	return err
}
