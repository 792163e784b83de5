package lab

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/secret"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/testenv"
	"github.com/capi-berth/berth/test/lab/controlplane"
	"github.com/capi-berth/berth/test/lab/guest"
)

const hostedControlPlaneCRD testenv.CRDs = "test/lab/crds"

// CreateHostedCluster makes a tenant whose control plane has no machines, as Kamaji's has none. It takes seconds,
// because the API server answers before Cluster API first tries it. The cluster has a StorageBridge and no workers.
func (l *Lab) CreateHostedCluster(ctx context.Context, spec ClusterSpec) (*Cluster, error) {
	tenant, err := l.Tenants.Start(ctx, spec.Name, l.nextEndpoint(), controlplane.Authority{})
	if err != nil {
		return nil, err
	}
	if l.real != nil {
		if err := l.admitKubeadm(ctx, tenant); err != nil {
			return nil, err
		}
	}
	kubeconfig, err := controlplane.Kubeconfig(tenant.Config, "")
	if err != nil {
		return nil, err
	}
	c := l.Cluster(spec)
	if err := ensureNamespace(ctx, l.Management.Client, c.Namespace); err != nil {
		return nil, err
	}
	controlPlane := c.hostedControlPlane()
	return c, Create(ctx, l.Management.Client,
		c.secret(secret.ClusterCA, map[string][]byte{secret.TLSCrtDataName: tenant.Authority.Cert, secret.TLSKeyDataName: tenant.Authority.Key}),
		c.secret(secret.Kubeconfig, map[string][]byte{secret.KubeconfigDataName: kubeconfig}),
		controlPlane,
		c.hostedInfrastructure(tenant, spec.Credential),
		&clusterv1.Cluster{ObjectMeta: c.meta(c.Name), Spec: clusterv1.ClusterSpec{
			InfrastructureRef: infraRef("KubevirtCluster", c.Name),
			ControlPlaneRef: clusterv1.ContractVersionedObjectReference{
				APIGroup: controlPlane.GroupVersionKind().Group, Kind: controlPlane.GetKind(), Name: c.Name,
			},
		}},
		&infrav1.StorageBridge{ObjectMeta: c.meta(c.Name), Spec: infrav1.StorageBridgeSpec{ClusterName: c.Name}},
	)
}

func (c *Cluster) secret(purpose secret.Purpose, data map[string][]byte) client.Object {
	return &corev1.Secret{ObjectMeta: c.meta(secret.Name(c.Name, purpose)), Type: clusterv1.ClusterSecretType, Data: data}
}

func (c *Cluster) hostedControlPlane() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "controlplane.cluster.x-k8s.io/v1alpha1",
		"kind":       "HostedControlPlane",
		"metadata":   map[string]any{"namespace": c.Namespace, "name": c.Name},
		"status": map[string]any{
			"externalManagedControlPlane": true,
			"initialization":              map[string]any{"controlPlaneInitialized": true},
		},
	}}
}

func (c *Cluster) hostedInfrastructure(tenant *guest.Tenant, credential *Credential) client.Object {
	cluster := &infrav1.KubevirtCluster{ObjectMeta: c.meta(c.Name)}
	cluster.Spec.ControlPlaneEndpoint = infrav1.APIEndpoint{Host: tenant.Address.Addr().String(), Port: int32(tenant.Address.Port())}
	cluster.Spec.ControlPlaneServiceTemplate.Spec.Type = infrav1.ServiceTypeNone
	if credential != nil {
		cluster.Spec.InfraClusterSecretRef = &corev1.ObjectReference{Namespace: credential.Secret.Namespace, Name: credential.Secret.Name}
	}
	return cluster
}

func infraRef(kind, name string) clusterv1.ContractVersionedObjectReference {
	return clusterv1.ContractVersionedObjectReference{APIGroup: infrav1.GroupVersion.Group, Kind: kind, Name: name}
}
