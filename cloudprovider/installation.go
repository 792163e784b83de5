package cloudprovider

import (
	"context"

	kubevirtv1 "kubevirt.io/api/core/v1"
)

// +kubebuilder:rbac:groups=kubevirt.io,resources=kubevirts,verbs=list

var _ = known(kind{object: &kubevirtv1.KubeVirt{}, namespaced: true})

// Installations returns the KubeVirt objects of every namespace. A working cluster has one.
func (c *Connection) Installations(ctx context.Context) ([]kubevirtv1.KubeVirt, error) {
	var list kubevirtv1.KubeVirtList
	err := c.client.List(ctx, &list)
	return list.Items, err
}
