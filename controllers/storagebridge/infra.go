package storagebridge

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/volumes"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/classes"
)

// connectInfra opens the namespace of the cluster's VMs. Once the driver has been deployed for one, no other will do: there
// it would take existing volumes for deleted.
func (p *pass) connectInfra(ctx context.Context) (*infracluster.Access, error) {
	var machines infrav1.KubevirtMachineList
	err := p.Client.List(ctx, &machines, client.InNamespace(p.bridge.Namespace),
		client.MatchingLabels{clusterv1.ClusterNameLabel: p.Cluster.Name}, client.UnsafeDisableDeepCopy)
	if err != nil {
		return nil, err
	}
	p.machines = machines.Items
	if p.site, err = p.OfBridge(p.bridge, p.machines); err != nil {
		return nil, err
	}
	if p.infra, err = p.site.Connect(ctx, p.session); err != nil {
		return nil, err
	}
	if _, deployed := p.bridge.Annotations[infrav1.InfraNamespaceAnnotation]; deployed {
		err = p.pin(ctx)
	} else if here, elsewhere := p.locateWorkers(ctx); here == 0 {
		err = elsewhere // Or the bridge would be pinned where it is of no use.
	}
	if err != nil {
		return nil, err
	}
	return p.infra, nil
}

// locateWorkers counts the workers in the bridge's infra cluster, and tells of one in another. A namespace's name says
// nothing of that.
func (p *pass) locateWorkers(ctx context.Context) (here int, elsewhere error) {
	var first string // The least name, so that the message does not follow the cache's order.
	for i := range p.machines {
		machine := &p.machines[i]
		pinned, _ := record.ReadInfra(machine) // The machine reports a pin that cannot be read.
		if _, controlPlane := machine.Labels[clusterv1.MachineControlPlaneLabel]; controlPlane || pinned == nil {
			continue
		}
		switch found, err := p.infra.Identity(ctx); {
		case err != nil:
			return 0, err
		case pinned.Same(found):
			here++
		case elsewhere == nil || machine.Name < first:
			first, elsewhere = machine.Name, problem.Stalled(infrav1.ReasonDifferentInfra,
				"machine %s runs on the infra cluster at %s, and cannot have volumes from another at %s; give both a credential for the same cluster, "+
					"which may read namespace kube-system", machine.Name, pinned.Server, found.Server)
		}
	}
	return here, elsewhere
}

// pin ties the bridge to the place of its volumes, and notes the way there for when the cluster's objects are gone.
func (p *pass) pin(ctx context.Context) error {
	if err := p.site.Pin(ctx, p.Client, p.infra); err != nil {
		return err
	}
	// A credential in another namespace is refused to the driver.
	if !p.site.Borrowed() {
		p.bridge.Annotations[infrav1.CredentialAnnotation] = ptr.Deref(p.site.SecretRef, corev1.ObjectReference{}).Name
	}
	return nil
}

// lookup is what one pass learnt of the infra cluster's storage.
type lookup struct {
	classes.Infra
	// err says why the rest cannot be believed.
	err error
	// gap says why StorageProfiles or hosts are missing. Most classes can be judged without.
	gap error
}

func (p *pass) lookUp(ctx context.Context) lookup {
	if p.infraErr != nil {
		return lookup{err: p.infraErr}
	}
	read, err := volumes.ReadCatalog(ctx, p.infra, p.Keys)
	// Reading the VMs subscribes to them all, which most bridges can do without.
	if err == nil && read.NeedsWorkers() {
		read.Workers, err = p.vmOwner().Workers(ctx, p.infra, read.Hosts)
	}
	return lookup{read.Infra, err, errors.Join(read.Gaps...)}
}
