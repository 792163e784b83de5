package machine

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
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
	if name == "" {
		return nil
	}
	p.cluster, err = util.GetClusterByName(ctx, p.client, p.machine.Namespace, name)
	return client.IgnoreNotFound(err)
}

// credential returns the machine's infra credential, or else its cluster's. It waits until the owners are there to say.
func (p *pass) credential(ctx context.Context) (*corev1.ObjectReference, error) {
	switch {
	case p.owner == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForMachine, "waiting for a Machine to own this KubevirtMachine")
	case p.cluster == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.owner.Spec.ClusterName)
	case p.machine.Spec.InfraClusterSecretRef != nil:
		return p.machine.Spec.InfraClusterSecretRef, nil
	}

	ref := p.cluster.Spec.InfrastructureRef
	if !ref.IsDefined() && p.cluster.Spec.Topology.IsDefined() {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for Cluster %s to get its infrastructureRef", p.cluster.Name)
	}
	if ref.Kind != infrav1.ClusterKind {
		return nil, nil
	}
	infraCluster := &infrav1.KubevirtCluster{}
	err := p.client.Get(ctx, client.ObjectKey{Namespace: p.cluster.Namespace, Name: ref.Name}, infraCluster)
	if apierrors.IsNotFound(err) {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for KubevirtCluster %s to exist", ref.Name)
	}
	return infraCluster.Spec.InfraClusterSecretRef, err
}
