package identity

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// recall returns the ID that a cluster's objects remember, or "". A Cluster that has lost its annotation, as by
// `kubectl replace`, must get it back: a new ID would disown everything that it has.
func recall(ctx context.Context, c client.Reader, cluster *clusterv1.Cluster) (string, error) {
	objects, err := objectsOf(ctx, c, cluster)
	if err != nil {
		return "", err
	}
	for _, obj := range objects {
		if idOf(obj) == "" || copied(obj, cluster) {
			continue
		}
		if others, err := rivals(ctx, c, cluster, idOf(obj)); err != nil || len(others) == 0 {
			return idOf(obj), err
		}
	}
	return "", nil
}

// holderIndex finds the objects that may have an ID by the name of their Cluster.
const holderIndex = "identity.clusterName"

func indexHolders(ctx context.Context, indexer client.FieldIndexer) error {
	for kind, clusterOf := range map[client.Object]func(client.Object) string{
		&infrav1.StorageBridge{}:   func(bridge client.Object) string { return bridge.(*infrav1.StorageBridge).Spec.ClusterName },
		&infrav1.KubevirtMachine{}: func(machine client.Object) string { return machine.GetLabels()[clusterv1.ClusterNameLabel] },
	} {
		if err := indexer.IndexField(ctx, kind, holderIndex, func(obj client.Object) []string { return []string{clusterOf(obj)} }); err != nil {
			return err
		}
	}
	return nil
}

// objectsOf returns objects that are shared with the cache.
func objectsOf(ctx context.Context, c client.Reader, cluster *clusterv1.Cluster) (objects []metav1.Object, _ error) {
	var (
		infraCluster infrav1.KubevirtCluster
		bridges      infrav1.StorageBridgeList
		machines     infrav1.KubevirtMachineList
	)
	if ref := cluster.Spec.InfrastructureRef; ref.Kind == infrav1.ClusterKind {
		if err := c.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name}, &infraCluster); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		objects = append(objects, &infraCluster)
	}
	for _, list := range []client.ObjectList{&bridges, &machines} {
		if err := c.List(ctx, list, client.InNamespace(cluster.Namespace), client.MatchingFields{holderIndex: cluster.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return nil, err
		}
	}
	for i := range bridges.Items {
		// A bridge that has outlived its Cluster must not hand the ID to a new one of the same name.
		if slices.ContainsFunc(bridges.Items[i].OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == cluster.UID }) {
			objects = append(objects, &bridges.Items[i])
		}
	}
	for i := range machines.Items {
		objects = append(objects, &machines.Items[i])
	}
	return objects, nil
}
