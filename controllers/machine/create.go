package machine

import (
	"context"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/cloudprovider/vms"
	"github.com/capi-berth/berth/internal/problem"
)

// create makes the VM, unless the machine has had one. A second VM would boot with an expired token and an empty disk
// under the name of a Node that has state.
func (p *pass) create(ctx context.Context, owner vms.Owner, state vms.State) (*kubevirtv1.VirtualMachine, error) {
	name := client.ObjectKey{Namespace: p.infra.Namespace(), Name: owner.Name}
	if p.machine.Spec.ProviderID != "" {
		return nil, problem.Stalled(infrav1.ReasonVMDeleted,
			"VirtualMachine %s was deleted and is not rebuilt; %s", name, vms.HowToReplace(util.IsControlPlaneMachine(p.owner)))
	}
	// Before any wait, so that it is stored with the finalizer and costs no write of its own.
	p.machine.Annotations[infrav1.MadeFromAnnotation] = vms.Digest(&p.machine.Spec)
	switch {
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

// checkUnchanged tells of an edit that came too late for the VM. A VM that Berth found there is taken to match the spec.
func (p *pass) checkUnchanged() error {
	digest := vms.Digest(&p.machine.Spec)
	if made, known := p.machine.Annotations[infrav1.MadeFromAnnotation]; known && made != digest {
		return problem.Stalled(infrav1.ReasonSpecChanged,
			"virtualMachineTemplate, placement, cloudInit or network.static was edited after the VM was made, which does not reach the VM; "+
				"undo that and roll out a new template, or edit the VM too and remove the machine's annotation %s", infrav1.MadeFromAnnotation)
	}
	p.machine.Annotations[infrav1.MadeFromAnnotation] = digest
	return nil
}
