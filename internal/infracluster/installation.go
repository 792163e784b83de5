package infracluster

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
)

var (
	kubeVirtKind = known(kind{object: &kubevirtv1.KubeVirt{}, namespaced: true})
	_            = known(kind{object: &cdiv1.CDI{}})
)

// Installation is a KubeVirt object.
type Installation struct {
	kubevirtv1.KubeVirt
	// DisabledFeatureGates is a field that our API module does not have yet.
	DisabledFeatureGates []string
}

// Installations returns the KubeVirt objects of every namespace. A working cluster has one.
func (c *Connection) Installations(ctx context.Context) ([]Installation, error) {
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kubeVirtKind.gvk)
	if err := c.client.List(ctx, &list); err != nil {
		return nil, err
	}
	installations := make([]Installation, len(list.Items))
	for i, item := range list.Items {
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &installations[i].KubeVirt)
		if err == nil {
			installations[i].DisabledFeatureGates, _, err = unstructured.NestedStringSlice(item.Object,
				"spec", "configuration", "developerConfiguration", "disabledFeatureGates")
		}
		if err != nil {
			return nil, fmt.Errorf("reading KubeVirt %s/%s: %w", item.GetNamespace(), item.GetName(), err)
		}
	}
	return installations, nil
}

// CDIs returns the CDI objects. A working cluster has one.
func (c *Connection) CDIs(ctx context.Context) ([]cdiv1.CDI, error) {
	var list cdiv1.CDIList
	err := c.client.List(ctx, &list)
	return list.Items, err
}
