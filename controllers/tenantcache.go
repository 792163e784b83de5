package controllers

import (
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/cluster-api/controllers/clustercache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/classes"
)

// tenantCache keeps each tenant's cache small without watches of metadata alone. controller-runtime passes those through
// watch.Filter, whose goroutine can block for good when the watch stops, as it does whenever a tenant disconnects.
func tenantCache() clustercache.CacheOptions {
	return clustercache.CacheOptions{
		DefaultTransform: trimTenantObject,
		ByObject: map[client.Object]cache.ByObject{
			&apiextensionsv1.CustomResourceDefinition{}: {Field: fields.OneTermEqualSelector(metav1.ObjectNameField, classes.SnapshotClassCRD)},
		},
	}
}

// trimTenantObject drops the bulk that no reconciler reads from the cache.
func trimTenantObject(item any) (any, error) {
	switch obj := item.(type) {
	case *corev1.Node:
		obj.Status.Images = nil
	case *corev1.Pod:
		*obj = corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: obj.Namespace, Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion}}
	case *rbacv1.Role:
		obj.Rules = nil
	case *rbacv1.ClusterRole:
		obj.Rules = nil
	case *apiextensionsv1.CustomResourceDefinition:
		obj.Spec.Versions = nil
	}
	return cache.TransformStripManagedFields()(item)
}
