package machine

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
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

// credential returns the machine's infra credential, or else its cluster's. It waits until the owners are there to say.
func (p *pass) credential(ctx context.Context) (*corev1.ObjectReference, error) {
	switch {
	case p.owner == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForMachine, "waiting for a Machine to own this KubevirtMachine")
	case p.cluster == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for Cluster %s to exist", p.owner.Spec.ClusterName)
	}
	return controllers.Credential(ctx, p.client, p.machine.Spec.InfraClusterSecretRef, p.cluster)
}

// clusterSharing returns the Cluster if the credential is the cluster's own. A machine may have another infra cluster.
func (p *pass) clusterSharing(ctx context.Context, secretRef *corev1.ObjectReference) *clusterv1.Cluster {
	clusters, err := controllers.Credential(ctx, p.client, nil, p.cluster)
	if err != nil || !ptr.Equal(clusters, secretRef) {
		return nil
	}
	return p.cluster
}
