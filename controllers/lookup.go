package controllers

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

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

// Credential returns an object's own infra credential, or else its cluster's. Nil means the management cluster, so it waits
// until the cluster, which may be nil, is there to say.
func Credential(ctx context.Context, c client.Reader, own *corev1.ObjectReference, cluster *clusterv1.Cluster) (*corev1.ObjectReference, error) {
	switch {
	case own != nil:
		return own, nil
	case cluster == nil:
		return nil, problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for a Cluster to use this, which tells the infra cluster")
	}
	ref := cluster.Spec.InfrastructureRef
	if !ref.IsDefined() && cluster.Spec.Topology.IsDefined() {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for Cluster %s to get its infrastructureRef", cluster.Name)
	}
	if ref.Kind != infrav1.ClusterKind {
		return nil, nil
	}
	infraCluster := &infrav1.KubevirtCluster{}
	err := c.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name}, infraCluster, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure, "waiting for KubevirtCluster %s to exist", ref.Name)
	}
	return infraCluster.Spec.InfraClusterSecretRef.DeepCopy(), err
}
