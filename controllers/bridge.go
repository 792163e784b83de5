package controllers

import (
	corev1 "k8s.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider"
)

// VolumesTarget returns where a bridge's volumes are, from the bridge alone. It is false until the bridge is pinned there,
// which happens before its driver first runs. The spec goes first, so that a credential can be replaced during a deletion.
func VolumesTarget(bridge *infrav1.StorageBridge) (cloudprovider.Target, bool) {
	target := cloudprovider.Target{SecretRef: bridge.Spec.InfraClusterSecretRef, Namespace: bridge.Annotations[infrav1.InfraNamespaceAnnotation]}
	credential, recorded := bridge.Annotations[infrav1.CredentialAnnotation]
	if target.SecretRef == nil && credential != "" {
		target.SecretRef = &corev1.ObjectReference{Name: credential}
	}
	return target, recorded && target.Namespace != "" && bridge.Annotations[infrav1.ClusterID] != "" && bridge.Annotations[infrav1.InfraAnnotation] != ""
}
