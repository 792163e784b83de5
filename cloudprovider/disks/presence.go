package disks

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	"github.com/capi-berth/berth/internal/rules/hardware"
)

// presence is where a machine lists one volume.
type presence struct {
	template, instance *kubevirtv1.Volume
	adding             *kubevirtv1.AddVolumeOptions
	removing           bool
	status             *kubevirtv1.VolumeStatus
	// unfenced says that a guest which is out of reach has it.
	unfenced bool
}

// presences returns every volume that the machine lists, by the name of its claim. A finished VMI lists none, as
// KubeVirt would never let a volume leave it. The record tells whether its guest is gone too.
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
	if m.over() {
		return
	}
	for _, guest := range m.guests.All {
		for _, claim := range guest.Volumes {
			note(claim, func(p *presence) { p.unfenced = true })
		}
	}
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
		return v != nil && !hardware.Hotpluggable(*v)
	})
}

// progress tells how far a volume has come and what holds it up, in KubeVirt's words where it has any.
func (m machine) progress(at presence) string {
	if (at.template == nil) != (at.instance == nil) && m.vm != nil &&
		ptr.Deref(m.vm.Spec.UpdateVolumesStrategy, "") == kubevirtv1.UpdateVolumesStrategyMigration {
		return "the VM's updateVolumesStrategy is Migration, which keeps the change from the VMI unless KubeVirt has the gate HotplugVolumes"
	}
	progress := "the VMI does not report it"
	if at.status != nil && at.status.Phase != "" {
		progress = "it is " + string(at.status.Phase) + ": " + at.status.Message
	}
	if failure := m.syncFailure(); failure != "" {
		progress += "; KubeVirt says: " + failure
	}
	return progress
}

// Claims returns, in no order, those that a VM or any of the VMIs lists anywhere. Each may be nil, and a VMI may have ended.
func Claims(vm *kubevirtv1.VirtualMachine, vmis ...*kubevirtv1.VirtualMachineInstance) (claims []string) {
	for _, vmi := range vmis {
		if vmi != nil {
			vmi = &kubevirtv1.VirtualMachineInstance{Spec: vmi.Spec, Status: kubevirtv1.VirtualMachineInstanceStatus{VolumeStatus: vmi.Status.VolumeStatus}}
		}
		claims = slices.AppendSeq(claims, maps.Keys(machine{vm: vm, vmi: vmi}.presences()))
	}
	return claims
}
