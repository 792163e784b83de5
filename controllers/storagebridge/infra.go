package storagebridge

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/controllers"
	"github.com/capi-berth/berth/controllers/internal/identity"
	"github.com/capi-berth/berth/internal/infracluster"
)

// connectInfra opens the namespace of the cluster's VMs. Once the driver has been deployed for one, no other will do: there
// it would take existing volumes for deleted.
func (p *pass) connectInfra(ctx context.Context) (*infracluster.Access, error) {
	var machines infrav1.KubevirtMachineList
	err := p.client.List(ctx, &machines, client.InNamespace(p.bridge.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: p.cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	p.machines = machines.Items
	p.target.Namespace = cmp.Or(p.bridge.Spec.InfraNamespace, p.bridge.Annotations[infrav1.InfraNamespaceAnnotation], p.machinesNamespace())
	if p.target.SecretRef, err = controllers.Credential(ctx, p.client, p.bridge.Spec.InfraClusterSecretRef, p.cluster); err != nil {
		return nil, err
	}
	infra, err := p.session.Connect(ctx, p.target)
	if _, deployed := p.bridge.Annotations[infrav1.InfraNamespaceAnnotation]; err == nil && deployed {
		err = p.pin(ctx, infra)
	}
	if err != nil {
		return nil, err
	}
	return infra, nil
}

// pin ties the bridge to the place of its volumes, and notes the way there for when the cluster's objects are gone.
func (p *pass) pin(ctx context.Context, infra *infracluster.Access) error {
	cluster := p.cluster
	if p.bridge.Spec.InfraClusterSecretRef != nil {
		cluster = nil
	}
	if err := identity.Pin(ctx, p.client, infra, p.bridge, cluster); err != nil {
		return err
	}
	// A credential in another namespace is refused to the driver.
	if ref := ptr.Deref(p.target.SecretRef, corev1.ObjectReference{}); ref.Namespace == "" || ref.Namespace == p.bridge.Namespace {
		p.bridge.Annotations[infrav1.CredentialAnnotation] = ref.Name
	}
	return nil
}

// machinesNamespace returns a namespace that a machine names for its VM, or "". Workers go first, as they use the volumes.
func (p *pass) machinesNamespace() string {
	var workers, others []string
	for i := range p.machines {
		machine := &p.machines[i]
		namespace := cmp.Or(machine.Annotations[infrav1.InfraNamespaceAnnotation], machine.Spec.VirtualMachineTemplate.ObjectMeta.Namespace)
		if _, controlPlane := machine.Labels[clusterv1.MachineControlPlaneLabel]; controlPlane {
			others = append(others, namespace)
		} else {
			workers = append(workers, namespace)
		}
	}
	if len(workers) > 0 {
		return slices.Max(workers)
	}
	return slices.Max(append(others, ""))
}
