// Package identity gives each Cluster the ID that its infra objects are stamped with, and keeps a copy from sharing it.
package identity

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/annotations"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/safely"
	"github.com/capi-berth/berth/internal/site"
)

const index = "metadata.annotations.clusterID"

// Index lets this package find the cached Clusters that have an ID, and the objects that may remember it.
func Index(ctx context.Context, indexer client.FieldIndexer) error {
	err := indexer.IndexField(ctx, &clusterv1.Cluster{}, index, func(cluster client.Object) []string { return []string{idOf(cluster)} })
	return cmp.Or(err, indexHolders(ctx, indexer))
}

func idOf(obj metav1.Object) string { return obj.GetAnnotations()[infrav1.ClusterID] }

// seal is a digest, so that a search and replace that renames a manifest does not rename it too. It survives clusterctl
// move and a restore from backup, which keep names.
func seal(cluster *clusterv1.Cluster, id string) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(cluster.Namespace+"/"+cluster.Name+"/"+id)))
}

// copied is true of an object whose ID was sealed for another Cluster.
func copied(obj metav1.Object, cluster *clusterv1.Cluster) bool {
	recorded := obj.GetAnnotations()[infrav1.ClusterIDSealAnnotation]
	return idOf(obj) != "" && recorded != "" && recorded != seal(cluster, idOf(obj))
}

// Ensure returns the cluster's ID, and generates it if there is none. Reconcilers race to do so: the loser gets a
// conflict, and finds the winner's ID on its next attempt. c must read Clusters from the manager's cache.
func Ensure(ctx context.Context, c client.Client, cluster *clusterv1.Cluster) (id string, err error) {
	if id = idOf(cluster); id != "" {
		err = Verify(ctx, c, cluster)
	} else if id, err = recall(ctx, c, cluster); id == "" {
		id = string(uuid.NewUUID())
	}
	if err != nil || idOf(cluster) == id && cluster.Annotations[infrav1.ClusterIDSealAnnotation] != "" {
		return id, err
	}
	if err := safely.Patch(ctx, c, cluster, func() { Stamp(cluster, cluster, id) }); err != nil {
		return "", fmt.Errorf("giving Cluster %s an ID: %w", cluster.Name, err)
	}
	ctrl.LoggerFrom(ctx).Info("Gave the Cluster its ID", "cluster", cluster.Name, "id", id)
	return id, nil
}

// EnsureInfraCluster is Ensure and Stamp for a KubevirtCluster. It waits until a Cluster names that.
func EnsureInfraCluster(ctx context.Context, c client.Client, parents site.Parents) error {
	if parents.Cluster == nil || parents.IsCopy() {
		return problem.Waiting(infrav1.ReasonWaitingForCluster, "waiting for a Cluster to name this KubevirtCluster in its infrastructureRef")
	}
	id, err := Ensure(ctx, c, parents.Cluster)
	if err == nil {
		Stamp(parents.InfraCluster, parents.Cluster, id)
	}
	return err
}

// Stamp notes a cluster's ID on one of its objects, for the caller to save. A copy forgets where its original's infra
// objects are.
func Stamp(obj metav1.Object, cluster *clusterv1.Cluster, id string) {
	if copied(obj, cluster) {
		for _, key := range []string{infrav1.InfraAnnotation, infrav1.InfraNamespaceAnnotation, infrav1.CredentialAnnotation} {
			delete(obj.GetAnnotations(), key)
		}
	}
	annotations.AddAnnotations(obj, map[string]string{infrav1.ClusterID: id, infrav1.ClusterIDSealAnnotation: seal(cluster, id)})
}

// Verify refuses a Cluster whose ID is not its own. It gets no other, since whatever applied the copy may put the ID back.
func Verify(ctx context.Context, c client.Reader, cluster *clusterv1.Cluster) error {
	if causes := validation.IsValidLabelValue(idOf(cluster)); len(causes) > 0 {
		return problem.Stalled(infrav1.ReasonInvalidRecord, "annotation %s of Cluster %s cannot be a label value: %s", infrav1.ClusterID, cluster.Name, causes[0])
	}
	others, err := rivals(ctx, c, cluster, idOf(cluster))
	if err != nil || !copied(cluster, cluster) && !slices.ContainsFunc(others, func(other *clusterv1.Cluster) bool { return incumbentFirst(other, cluster) < 0 }) {
		return err
	}
	return problem.Stalled(infrav1.ReasonDuplicateClusterID,
		"Cluster %s has the ID of another Cluster, as a copy of its manifest would; remove its annotation %s, also from the manifest, and it gets an ID of its own",
		cluster.Name, infrav1.ClusterID)
}

// IsDuplicate is true of Verify's refusal of a copy.
func IsDuplicate(err error) bool {
	cause := problem.As(err)
	return cause != nil && cause.Reason == infrav1.ReasonDuplicateClusterID
}

// rivals returns the other Clusters that lay claim to an ID. They are shared with the cache.
func rivals(ctx context.Context, c client.Reader, cluster *clusterv1.Cluster, id string) (others []*clusterv1.Cluster, _ error) {
	var all clusterv1.ClusterList
	err := c.List(ctx, &all, client.MatchingFields{index: id}, client.UnsafeDisableDeepCopy)
	for i := range all.Items {
		if other := &all.Items[i]; id != "" && client.ObjectKeyFromObject(other) != client.ObjectKeyFromObject(cluster) && !copied(other, other) {
			others = append(others, other)
		}
	}
	return others, err
}

// incumbentFirst orders Clusters by their right to an ID: a sealed one first, and then the oldest.
func incumbentFirst(a, b *clusterv1.Cluster) int {
	sealLength := func(c *clusterv1.Cluster) int { return len(c.Annotations[infrav1.ClusterIDSealAnnotation]) }
	return cmp.Or(sealLength(b)-sealLength(a), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}
