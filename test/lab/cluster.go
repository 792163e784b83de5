package lab

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/test/lab/guest"
)

// ClusterSpec says where a tenant cluster is.
type ClusterSpec struct {
	Name string
	// Namespace is created if it is missing. The default is Name.
	Namespace string
	// Credential is nil for the local infra cluster. A template must refer to its Secret by itself.
	Credential *Credential
}

func (s ClusterSpec) namespace() string { return cmp.Or(s.Namespace, s.Name) }

// Cluster is a handle on a tenant cluster. Its Cluster, KubevirtCluster and StorageBridge share one name.
type Cluster struct {
	client.ObjectKey
	// Infra and InfraNamespace hold its VMs.
	Infra          *Infra
	InfraNamespace string

	lab *Lab
}

// Cluster returns a handle, and creates nothing.
func (l *Lab) Cluster(spec ClusterSpec) *Cluster {
	c := &Cluster{
		ObjectKey:      client.ObjectKey{Namespace: spec.namespace(), Name: spec.Name},
		Infra:          l.Management,
		InfraNamespace: spec.namespace(),
		lab:            l,
	}
	if spec.Credential != nil {
		c.Infra, c.InfraNamespace = spec.Credential.Infra, spec.Credential.Namespace
	}
	return c
}

// meta is the metadata of an object that belongs to the cluster.
func (c *Cluster) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: map[string]string{clusterv1.ClusterNameLabel: c.Name}}
}

// Object reads the Cluster.
func (c *Cluster) Object(ctx context.Context) (*clusterv1.Cluster, error) {
	obj := &clusterv1.Cluster{}
	return obj, c.lab.Management.Client.Get(ctx, c.ObjectKey, obj)
}

// KubevirtCluster reads the KubevirtCluster.
func (c *Cluster) KubevirtCluster(ctx context.Context) (*infrav1.KubevirtCluster, error) {
	obj := &infrav1.KubevirtCluster{}
	return obj, c.lab.Management.Client.Get(ctx, c.ObjectKey, obj)
}

// Bridge reads the StorageBridge.
func (c *Cluster) Bridge(ctx context.Context) (*infrav1.StorageBridge, error) {
	obj := &infrav1.StorageBridge{}
	return obj, c.lab.Management.Client.Get(ctx, c.ObjectKey, obj)
}

// Tenant returns the control plane at the Cluster's endpoint. It fails until there is one.
func (c *Cluster) Tenant(ctx context.Context) (*guest.Tenant, error) {
	cluster, err := c.Object(ctx)
	if err != nil {
		return nil, err
	}
	if tenant := c.tenantOf(cluster); tenant != nil {
		return tenant, nil
	}
	return nil, fmt.Errorf("cluster %s has no API server yet: %s", c.Name, explain(cluster, clusterv1.ClusterAvailableCondition))
}

// AwaitTenant waits until the cluster has a control plane.
func (c *Cluster) AwaitTenant(ctx context.Context) (tenant *guest.Tenant, err error) {
	err = c.lab.Await(ctx, func(ctx context.Context) (err error) {
		tenant, err = c.Tenant(ctx)
		return err
	})
	return tenant, err
}

func (c *Cluster) tenantOf(cluster *clusterv1.Cluster) *guest.Tenant {
	// No tenant is at the zero address, which stands for an endpoint that is not set yet.
	endpoint, _ := netip.ParseAddrPort(cluster.Spec.ControlPlaneEndpoint.String())
	return c.lab.Tenants.At(endpoint)
}

// Delete deletes the Cluster, waits until it is gone, and ends its control plane.
func (c *Cluster) Delete(ctx context.Context) error {
	cluster, err := c.Object(ctx)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if tenant := c.tenantOf(cluster); tenant != nil {
		defer tenant.Halt()
	}
	if err := c.lab.Management.Client.Delete(ctx, cluster); err != nil {
		return client.IgnoreNotFound(err)
	}
	return c.lab.Await(ctx, func(ctx context.Context) error {
		cluster, err := c.Object(ctx)
		if err != nil {
			return client.IgnoreNotFound(err)
		}
		return fmt.Errorf("cluster %s is not gone: %s", c.Name, explain(cluster, clusterv1.ClusterDeletingCondition))
	})
}
