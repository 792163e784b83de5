package tenants

import (
	"maps"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/network"
)

// trim drops what no reconciler reads from the cache. Classes stay whole, as they are updated, and so do the claims'
// labels and annotations, which the records hold, and the annotations of a load balancer, which may be passed on.
func trim(obj client.Object) client.Object {
	obj.SetManagedFields(nil)
	switch obj := obj.(type) {
	case *storagev1.StorageClass, *snapshotv1.VolumeSnapshotClass, *corev1.PersistentVolumeClaim:
		return obj
	case *corev1.Service:
		if obj.Spec.Type == corev1.ServiceTypeLoadBalancer {
			delete(obj.Annotations, corev1.LastAppliedConfigAnnotation)
			return obj
		}
		obj.Labels, obj.Spec = nil, corev1.ServiceSpec{Type: obj.Spec.Type}
	case *discoveryv1.EndpointSlice:
		obj.Labels, obj.OwnerReferences, obj.Ports = map[string]string{discoveryv1.LabelServiceName: obj.Labels[discoveryv1.LabelServiceName]}, nil, nil
		for i, endpoint := range obj.Endpoints {
			obj.Endpoints[i] = discoveryv1.Endpoint{NodeName: endpoint.NodeName, Conditions: discoveryv1.EndpointConditions{Ready: endpoint.Conditions.Ready}}
		}
	case *corev1.Pod:
		return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion}}
	case *corev1.Node:
		obj.Status.Images = nil
	case *appsv1.DaemonSet:
		hostPaths := slices.DeleteFunc(obj.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.HostPath == nil })
		obj.Spec = appsv1.DaemonSetSpec{Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Volumes: hostPaths}}}
	case *rbacv1.Role:
		obj.Rules = nil
	case *rbacv1.ClusterRole:
		obj.Rules = nil
	case *apiextensionsv1.CustomResourceDefinition:
		obj.Spec.Versions = nil
	}
	maps.DeleteFunc(obj.GetAnnotations(), func(key, _ string) bool {
		return !strings.HasPrefix(key, "berth.cluster.x-k8s.io/") && !strings.HasPrefix(key, infrav1.CSIDriverName+"/") && key != network.ProvidedIPAnnotation
	})
	return obj
}
