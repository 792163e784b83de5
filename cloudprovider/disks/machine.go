package disks

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/internal/rules/reported"
)

// machine is a VM and its VMI. Either may be nil.
type machine struct {
	vm  *kubevirtv1.VirtualMachine
	vmi *kubevirtv1.VirtualMachineInstance
	// guests is the VM's record, unless that is unreadable.
	guests     record.Guests
	unreadable error
}

func watched(ctx context.Context, infra *infracluster.Access, name string) (machine, error) {
	return read(ctx, name, infra.VMs().Peek, infra.VMIs().Peek)
}

func live(ctx context.Context, infra *infracluster.Access, name string) (machine, error) {
	return read(ctx, name, infra.VMs().Fetch, infra.VMIs().Fetch)
}

// read takes the VM first. A volume passes from the VM to the VMI, so in this order it cannot slip between the reads.
func read(ctx context.Context, name string,
	getVM func(context.Context, string) (*kubevirtv1.VirtualMachine, error),
	getVMI func(context.Context, string) (*kubevirtv1.VirtualMachineInstance, error),
) (machine, error) {
	vm, err := getVM(ctx, name)
	if client.IgnoreNotFound(err) != nil {
		return machine{}, err
	}
	vmi, err := getVMI(ctx, name)
	return newMachine(vm, vmi), client.IgnoreNotFound(err)
}

// ours judges by the VMI only when the VM is gone.
func (p *Plugger) ours(m machine) bool {
	if m.vm != nil {
		return p.owns(m.vm)
	}
	return m.vmi != nil && p.owns(m.vmi)
}

func (m machine) template() *kubevirtv1.VirtualMachineInstanceSpec {
	if m.vm == nil || m.vm.Spec.Template == nil {
		return &kubevirtv1.VirtualMachineInstanceSpec{}
	}
	return &m.vm.Spec.Template.Spec
}

func (m machine) requests() []kubevirtv1.VirtualMachineVolumeRequest {
	if m.vm == nil {
		return nil
	}
	return m.vm.Status.VolumeRequests
}

func (m machine) running() bool {
	return m.vmi != nil && m.vmi.IsRunning() && m.vmi.DeletionTimestamp == nil
}

// syncFailure returns why KubeVirt cannot bring the guest in line with its VMI, or "".
func (m machine) syncFailure() string {
	if c := reported.ByVMI(m.vmi, kubevirtv1.VirtualMachineInstanceSynchronized); c.Status == corev1.ConditionFalse {
		return c.Message
	}
	return ""
}
