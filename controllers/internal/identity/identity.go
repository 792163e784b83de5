// Package identity gives each Cluster the ID that its infra objects are stamped with.
package identity

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
)

// Ensure returns the cluster's ID, and generates it if there is none. Reconcilers race to do so: the loser gets a
// conflict, and finds the winner's ID on its next attempt.
//
// known holds objects of the cluster that may have recorded the ID. If the Cluster has lost its annotation, as
// `kubectl replace` would cause, it gets that one back: a new ID would disown everything that it has.
func Ensure(ctx context.Context, c client.Client, cluster *clusterv1.Cluster, known ...client.Object) (string, error) {
	if id := cluster.Annotations[infrav1.ClusterID]; id != "" {
		if causes := validation.IsValidLabelValue(id); len(causes) > 0 {
			return "", problem.Stalled(infrav1.ReasonInvalidRecord, "annotation %s of Cluster %s cannot be a label value: %s",
				infrav1.ClusterID, cluster.Name, causes[0])
		}
		return id, nil
	}
	id := string(uuid.NewUUID())
	for _, obj := range known {
		if recorded := obj.GetAnnotations()[infrav1.ClusterID]; recorded != "" {
			id = recorded
		}
	}
	before := cluster.DeepCopy()
	annotations.AddAnnotations(cluster, map[string]string{infrav1.ClusterID: id})
	if err := c.Patch(ctx, cluster, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})); err != nil {
		return "", fmt.Errorf("giving Cluster %s an ID: %w", cluster.Name, err)
	}
	return id, nil
}
