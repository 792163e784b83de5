package site

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/network"
)

// Parents are the objects from which others inherit their site. Each is nil if it does not exist.
type Parents struct {
	Cluster      *clusterv1.Cluster
	InfraCluster *infrav1.KubevirtCluster
}

// ClusterName returns the name of the Cluster that owns an object, or else the one in its label, or "".
func ClusterName(obj metav1.Object) string {
	for _, ref := range obj.GetOwnerReferences() {
		if ref.Kind == clusterv1.ClusterKind && strings.HasPrefix(ref.APIVersion, clusterv1.GroupVersion.Group+"/") {
			return ref.Name
		}
	}
	return obj.GetLabels()[clusterv1.ClusterNameLabel]
}

// FindCluster returns a Cluster, or nil if there is none of that name.
func FindCluster(ctx context.Context, c client.Reader, namespace, name string) (*clusterv1.Cluster, error) {
	if name == "" {
		return nil, nil
	}
	cluster := &clusterv1.Cluster{}
	return infracluster.OrNil(cluster, c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, cluster))
}

// FindParents reads a Cluster and its KubevirtCluster. The second is shared with the cache.
func FindParents(ctx context.Context, c client.Reader, namespace, clusterName string) (p Parents, err error) {
	if p.Cluster, err = FindCluster(ctx, c, namespace, clusterName); p.Cluster == nil || p.Cluster.Spec.InfrastructureRef.Kind != infrav1.ClusterKind {
		return p, err
	}
	key, infraCluster := client.ObjectKey{Namespace: namespace, Name: p.Cluster.Spec.InfrastructureRef.Name}, &infrav1.KubevirtCluster{}
	p.InfraCluster, err = infracluster.OrNil(infraCluster, c.Get(ctx, key, infraCluster, client.UnsafeDisableDeepCopy))
	return p, err
}

// IsCopy is true if the KubevirtCluster's owner reference came with the manifest of another, whose infra objects it would take.
func (p Parents) IsCopy() bool {
	return p.Cluster != nil && p.Cluster.Spec.InfrastructureRef.IsDefined() && p.Cluster.Spec.InfrastructureRef.Name != p.InfraCluster.Name
}

// Identity returns what the KubevirtCluster has recorded of its Cluster, which may be gone.
func (p Parents) Identity() network.Cluster {
	return network.Cluster{Name: ClusterName(p.InfraCluster), Namespace: p.InfraCluster.Namespace, ID: p.InfraCluster.Annotations[infrav1.ClusterID]}
}

// credential returns the cluster's. Nil means the management cluster, so it waits until the parents are there to say.
func (p Parents) credential() (*corev1.ObjectReference, error) {
	switch {
	case p.InfraCluster != nil:
		return p.InfraCluster.Spec.InfraClusterSecretRef.DeepCopy(), nil
	case p.Cluster == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for a Cluster to use this, which tells the infra cluster")
	}
	switch ref := p.Cluster.Spec.InfrastructureRef; {
	case !ref.IsDefined() && p.Cluster.Spec.Topology.IsDefined():
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for Cluster %s to get its infrastructureRef", p.Cluster.Name)
	case ref.Kind == infrav1.ClusterKind:
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for KubevirtCluster %s to exist", ref.Name)
	}
	return nil, nil
}
