package controllers

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

const bridgeIndex = "spec.clusterName"

// IndexBridges lets OfCluster select StorageBridges. Several reconcilers may call it.
func (s Shared) IndexBridges() error { return s.indexBridges() }

func indexBridges(ctx context.Context, mgr ctrl.Manager) error {
	return mgr.GetFieldIndexer().IndexField(ctx, &infrav1.StorageBridge{}, bridgeIndex, func(obj client.Object) []string {
		return []string{obj.(*infrav1.StorageBridge).Spec.ClusterName}
	})
}

// OfCluster selects the cached StorageBridges that name a cluster.
func OfCluster(cluster client.ObjectKey) client.ListOption {
	return &client.ListOptions{Namespace: cluster.Namespace, FieldSelector: fields.OneTermEqualSelector(bridgeIndex, cluster.Name)}
}
