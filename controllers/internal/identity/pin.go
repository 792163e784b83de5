package identity

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
)

// Pin makes sure that infra is the cluster and namespace that obj has used before, and notes them on obj for the caller
// to save. Call it before believing that anything is absent: in another cluster, everything is.
//
// cluster is the Cluster whose credential obj uses, or nil. It holds the pin that its new objects start from.
func Pin(ctx context.Context, c client.Client, infra *infracluster.Access, obj metav1.Object, cluster *clusterv1.Cluster) error {
	found, err := infra.Identity(ctx)
	if err != nil {
		return err
	}
	_, pinned := obj.GetAnnotations()[infrav1.InfraAnnotation]
	if pinned {
		if err := pin(obj, obj.GetName(), found, infra.Namespace()); err != nil {
			return err
		}
	}
	if cluster != nil {
		// An object with a pin of its own has passed, and keeps to its namespace whatever the credential now says.
		if err := pinCluster(ctx, c, cluster, found, infra.HomeNamespace()); err != nil && !pinned {
			return err
		}
	}
	if pinned {
		return nil
	}
	return pin(obj, obj.GetName(), found, infra.Namespace())
}

func pinCluster(ctx context.Context, c client.Client, cluster *clusterv1.Cluster, found record.Infra, namespace string) error {
	next := &metav1.ObjectMeta{Name: cluster.Name, Annotations: maps.Clone(cluster.Annotations)}
	if err := pin(next, "Cluster "+cluster.Name, found, namespace); err != nil || maps.Equal(next.Annotations, cluster.Annotations) {
		return err
	}
	patch := client.MergeFromWithOptions(cluster.DeepCopy(), client.MergeFromWithOptimisticLock{})
	cluster.Annotations = next.Annotations
	if err := c.Patch(ctx, cluster, patch); err != nil {
		return fmt.Errorf("pinning the infra cluster of Cluster %s: %w", cluster.Name, err)
	}
	return nil
}

// pin checks one object's pin and brings it up to date, so that it follows a new address or CA while the UID vouches.
func pin(obj metav1.Object, name string, found record.Infra, namespace string) error {
	last, err := record.ReadInfra(obj)
	if err != nil {
		return problem.Stalled(infrav1.ReasonInfraChanged, "%v", err)
	}
	if last != nil {
		if !last.Same(found) {
			return problem.Stalled(infrav1.ReasonInfraChanged,
				"%s belongs to the infra cluster that was at %s, and now reaches another at %s; set infraClusterSecretRef to a credential for "+
					"the first that may read namespace kube-system, or remove the annotation %s if they are the same",
				name, last.Server, found.Server, infrav1.InfraAnnotation)
		}
		if lastNamespace := obj.GetAnnotations()[infrav1.InfraNamespaceAnnotation]; lastNamespace != "" && lastNamespace != namespace {
			return problem.Stalled(infrav1.ReasonInfraChanged,
				"%s belongs to the infra namespace %s, and its credential now names %s; change it back, or remove the annotation %s",
				name, lastNamespace, namespace, infrav1.InfraNamespaceAnnotation)
		}
		found.UID = cmp.Or(found.UID, last.UID)
	}
	found.Write(obj)
	annotations.AddAnnotations(obj, map[string]string{infrav1.InfraNamespaceAnnotation: namespace})
	return nil
}
