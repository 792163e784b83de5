package vms

import (
	"context"

	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
)

// State is what the infra cluster has under a machine's name.
type State struct {
	// VM and VMI are the machine's own, or nil.
	VM  *kubevirtv1.VirtualMachine
	VMI *kubevirtv1.VirtualMachineInstance
	// Taken is true if someone else's VM or VMI has the name.
	Taken bool
}

// Observe reads a machine's VM and VMI. A nil VM has been confirmed with the API server.
func Observe(ctx context.Context, infra *infracluster.Access, owner Owner) (State, error) {
	vm, err := infracluster.OrNil(infra.VMs().Confirm(ctx, owner.Name))
	if err != nil {
		return State{}, err
	}
	readVMI := infra.VMIs().Get
	if vm == nil {
		// Without a VM, the next step either makes one or lets the machine go.
		readVMI = infra.VMIs().Confirm
	}
	vmi, err := infracluster.OrNil(readVMI(ctx, owner.Name))
	if err != nil {
		return State{}, err
	}

	return owner.judge(vm, vmi), nil
}

// ObserveCached is Observe without a request, so a nil VM may only be one that the cache lacks.
func ObserveCached(ctx context.Context, infra *infracluster.Access, owner Owner) (State, error) {
	state, err := Peek(ctx, infra, owner)
	state.VM, state.VMI = state.VM.DeepCopy(), state.VMI.DeepCopy()
	return state, err
}

// Peek is ObserveCached for a caller that changes nothing: the objects are shared with the cache.
func Peek(ctx context.Context, infra *infracluster.Access, owner Owner) (State, error) {
	vm, err := infracluster.OrNil(infra.VMs().Peek(ctx, owner.Name))
	if err != nil {
		return State{}, err
	}
	vmi, err := infracluster.OrNil(infra.VMIs().Peek(ctx, owner.Name))
	return owner.judge(vm, vmi), err
}

func (o Owner) judge(vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) State {
	var state State
	own := func(obj client.Object) bool {
		state.Taken = state.Taken || !o.Owns(obj)
		return o.Owns(obj)
	}
	if vm != nil && own(vm) {
		state.VM = vm
	}
	if vmi != nil && own(vmi) {
		state.VMI = vmi
	}
	return state
}

// InTheWay explains why no VM can be made under a name that is in use.
func (s State) InTheWay(name client.ObjectKey) error {
	if s.VMI != nil && !s.Taken {
		return problem.Waiting(infrav1.ReasonNameTaken, "waiting for the old VirtualMachineInstance %s to go", name)
	}
	return problem.Unwatched(infrav1.ReasonNameTaken, "VM %s belongs to someone else; give this machine another name, or have the owner remove it", name)
}

// Host returns the name of the Node that runs the VM, if any.
func (s State) Host() string {
	if s.VMI == nil || s.VMI.IsFinal() {
		return ""
	}
	return s.VMI.Status.NodeName
}
