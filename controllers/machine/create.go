package machine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/problem"
)

// bootstrapKey is where Cluster API's bootstrap providers put the userdata.
const bootstrapKey = "value"

// create makes the VM, unless the machine has had one. A second VM would boot with an expired token and an empty disk
// under the name of a Node that has state.
func (p *pass) create(ctx context.Context, owner vms.Owner, state vms.State) (*kubevirtv1.VirtualMachine, error) {
	name := client.ObjectKey{Namespace: p.infra.Namespace(), Name: owner.Name}
	switch {
	case p.machine.Spec.ProviderID != "":
		return nil, problem.Stalled(infrav1.ReasonVMDeleted,
			"VirtualMachine %s was deleted and is not rebuilt; %s", name, vms.HowToReplace(util.IsControlPlaneMachine(p.owner)))
	case state.Taken, state.VMI != nil:
		return nil, state.InTheWay(name)
	case !p.owner.DeletionTimestamp.IsZero():
		return nil, problem.Waiting(infrav1.ReasonWaitingForMachine, "Machine %s is being deleted", p.owner.Name)
	case !ptr.Deref(p.Cluster.Status.Initialization.InfrastructureProvisioned, false):
		return nil, problem.Waiting(infrav1.ReasonWaitingForClusterInfrastructure,
			"waiting for the infrastructure of Cluster %s to be provisioned", p.Cluster.Name)
	}

	// Before the bootstrap data, which a worker gets only minutes later: a clash should show at once.
	decision, err := p.decide(ctx)
	if err != nil {
		return nil, err
	}
	if err := vms.CheckNetwork(&p.machine.Spec); err != nil {
		return nil, err
	}
	userdata, err := p.userdata(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.report.Save(ctx); err != nil {
		return nil, err
	}
	addresses, err := p.claimAddresses(ctx)
	if err != nil {
		return nil, err
	}
	role := infrav1.RoleWorker
	if util.IsControlPlaneMachine(p.owner) {
		role = infrav1.RoleControlPlane
	}
	vm, err := vms.Create(ctx, p.infra, vms.Blueprint{
		Owner:      owner,
		Role:       role,
		Deployment: p.owner.Labels[clusterv1.MachineDeploymentNameLabel],
		Spec:       &p.machine.Spec,
		Decision:   decision,
		Userdata:   userdata,
		Addresses:  addresses,
	})
	if err == nil {
		countPlacement(decision.Placement)
	}
	return vm, err
}

func (p *pass) userdata(ctx context.Context) ([]byte, error) {
	name := ptr.Deref(p.owner.Spec.Bootstrap.DataSecretName, "")
	if name == "" {
		return nil, problem.Waiting(infrav1.ReasonWaitingForBootstrapData, "waiting for Machine %s to get its bootstrap data", p.owner.Name)
	}
	secret := &corev1.Secret{}
	switch err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.owner.Namespace, Name: name}, secret); {
	case apierrors.IsNotFound(err):
		return nil, problem.Unwatched(infrav1.ReasonWaitingForBootstrapData, "the bootstrap Secret %s does not exist; create it if it is your own, or else delete the Machine, which has no VM yet", name)
	case err != nil:
		return nil, fmt.Errorf("reading the bootstrap Secret %s: %w", name, err)
	case len(secret.Data[bootstrapKey]) == 0:
		return nil, problem.Unwatched(infrav1.ReasonWaitingForBootstrapData, "the bootstrap Secret %s needs the key %s", name, bootstrapKey)
	}
	return secret.Data[bootstrapKey], nil
}
