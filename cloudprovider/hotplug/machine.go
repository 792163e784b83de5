package hotplug

import (
	"context"
	"slices"

	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/cloudprovider"
)

// machine is a VM and its VMI. Either may be nil.
type machine struct {
	vm  *kubevirtv1.VirtualMachine
	vmi *kubevirtv1.VirtualMachineInstance
}

func watched(ctx context.Context, infra *cloudprovider.Infra, name string) (machine, error) {
	return read(ctx, name, infra.VMs().Peek, infra.VMIs().Peek)
}

func live(ctx context.Context, infra *cloudprovider.Infra, name string) (machine, error) {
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
	return machine{vm, vmi}, client.IgnoreNotFound(err)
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

func (m machine) migrating() bool {
	if !m.running() {
		return false
	}
	state := m.vmi.Status.MigrationState
	return state != nil && !state.Completed && !state.Failed && state.EndTimestamp == nil
}

// presence is where a machine lists one volume.
type presence struct {
	template, instance *kubevirtv1.Volume
	adding             *kubevirtv1.AddVolumeOptions
	removing           bool
	status             *kubevirtv1.VolumeStatus
}

// presences returns every volume that the machine lists, by the name of its claim. A finished VMI lists none: its guest
// is gone, and KubeVirt would never let a volume leave it.
func (m machine) presences() map[string]presence {
	all := map[string]presence{}
	m.visit(func(claim string, set func(*presence)) {
		if claim != "" {
			p := all[claim]
			set(&p)
			all[claim] = p
		}
	})
	return all
}

// presenceOf is one entry of presences. Every step of every attach asks each machine for it.
func (m machine) presenceOf(volume string) (p presence) {
	m.visit(func(claim string, set func(*presence)) {
		if claim == volume {
			set(&p)
		}
	})
	return p
}

func (m machine) visit(note func(claim string, set func(*presence))) {
	template := m.template()
	for i := range template.Volumes {
		volume := &template.Volumes[i]
		note(claimOf(volume.VolumeSource), func(p *presence) { p.template = volume })
	}
	for _, request := range m.requests() {
		if add := request.AddVolumeOptions; add != nil && add.VolumeSource != nil {
			source := kubevirtv1.VolumeSource{DataVolume: add.VolumeSource.DataVolume, PersistentVolumeClaim: add.VolumeSource.PersistentVolumeClaim}
			note(claimOf(source), func(p *presence) { p.adding = add })
		}
		if remove := request.RemoveVolumeOptions; remove != nil {
			note(m.claimNamed(remove.Name), func(p *presence) { p.removing = true })
		}
	}
	if m.vmi == nil || m.vmi.IsFinal() {
		return
	}
	for i := range m.vmi.Spec.Volumes {
		volume := &m.vmi.Spec.Volumes[i]
		note(claimOf(volume.VolumeSource), func(p *presence) { p.instance = volume })
	}
	for i := range m.vmi.Status.VolumeStatus {
		status := &m.vmi.Status.VolumeStatus[i]
		if info := status.PersistentVolumeClaimInfo; info != nil && info.ClaimName != "" {
			note(info.ClaimName, func(p *presence) { p.status = status })
		} else if status.HotplugVolume != nil {
			note(m.claimNamed(status.Name), func(p *presence) { p.status = status })
		}
	}
}

// claimNamed returns the claim behind one of the machine's volume names. The bridge names volumes after their claims.
func (m machine) claimNamed(name string) string {
	volumes := m.template().Volumes
	if i := slices.IndexFunc(volumes, func(v kubevirtv1.Volume) bool { return v.Name == name }); i >= 0 {
		return claimOf(volumes[i].VolumeSource)
	}
	return name
}

func claimOf(source kubevirtv1.VolumeSource) string {
	switch {
	case source.DataVolume != nil:
		return source.DataVolume.Name
	case source.PersistentVolumeClaim != nil:
		return source.PersistentVolumeClaim.ClaimName
	case source.Ephemeral != nil && source.Ephemeral.PersistentVolumeClaim != nil:
		return source.Ephemeral.PersistentVolumeClaim.ClaimName
	}
	return ""
}

func (p presence) listed() bool { return p != presence{} }

// wanted is true if the VM has the volume, or has been asked to add it.
func (p presence) wanted() bool { return p.template != nil || p.adding != nil }

// ready also looks at the spec, because the status stays Ready for a while after a volume has left it.
func (p presence) ready() bool {
	return p.instance != nil && !p.removing && p.status != nil && p.status.Phase == kubevirtv1.VolumeReady
}

// builtIn is true of a disk that the VM boots with.
func (p presence) builtIn() bool {
	return slices.ContainsFunc([]*kubevirtv1.Volume{p.template, p.instance}, func(v *kubevirtv1.Volume) bool {
		return v != nil && (v.DataVolume == nil || !v.DataVolume.Hotpluggable) &&
			(v.PersistentVolumeClaim == nil || !v.PersistentVolumeClaim.Hotpluggable)
	})
}

// progress returns KubeVirt's words for how far the volume has come.
func (p presence) progress() string {
	if p.status == nil || p.status.Phase == "" {
		return "the VMI does not report it"
	}
	return "it is " + string(p.status.Phase) + ": " + p.status.Message
}
