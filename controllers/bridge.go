package controllers

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
)

// VolumesTarget returns where a bridge's volumes are, from the bridge alone. It is false until the bridge is pinned there,
// which happens before its driver first runs. The spec goes first, so that a credential can be replaced during a deletion.
func VolumesTarget(bridge *infrav1.StorageBridge) (infracluster.Target, bool) {
	target := infracluster.Target{SecretRef: bridge.Spec.InfraClusterSecretRef, Namespace: bridge.Annotations[infrav1.InfraNamespaceAnnotation]}
	credential, recorded := bridge.Annotations[infrav1.CredentialAnnotation]
	if target.SecretRef == nil && credential != "" {
		target.SecretRef = &corev1.ObjectReference{Name: credential}
	}
	// The driver never runs with another namespace's credential, so annotations that say otherwise are forged.
	own := target.SecretRef == nil || infracluster.SecretName(bridge.Namespace, target.SecretRef).Namespace == bridge.Namespace
	return target, own && recorded && target.Namespace != "" && bridge.Annotations[infrav1.ClusterID] != "" && bridge.Annotations[infrav1.InfraAnnotation] != ""
}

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
