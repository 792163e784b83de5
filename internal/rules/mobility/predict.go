package mobility

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/rules/classes"
	"github.com/capi-berth/berth/internal/rules/topology"
)

// Template is a VM that has yet to be made.
type Template struct {
	Spec *kubevirtv1.VirtualMachineSpec
	// Disks are those that its topology decision found.
	Disks   []topology.Disk
	Storage classes.Infra
	// Passt names the interfaces that have passtBinding, which is newer than Berth's KubeVirt API.
	Passt []string
}

// Migration predicts Instance.Migration, by KubeVirt's rules in KubeVirt's order. It assumes KubeVirt's default
// configuration, and knows nothing of CPU models or of the devices that an instancetype adds.
func (t Template) Migration() Verdict {
	verdicts := []Verdict{t.network(), t.devices(), t.volumes()}
	if obstacle := t.tie(); obstacle != "" {
		verdicts = append(verdicts, blocked(infrav1.ReasonNoOtherHost, "%s", obstacle))
	}
	return gravest(verdicts)
}

// RestartObstacle predicts Instance.RestartObstacle.
func (t Template) RestartObstacle() string {
	return cmp.Or(restartObstacle(&t.Spec.Template.Spec, ptr.Deref(t.Spec.RunStrategy, "")), t.tie())
}

func (t Template) network() Verdict {
	binding, connected := podBinding(&t.Spec.Template.Spec)
	_, allowed := t.Spec.Template.ObjectMeta.Annotations[kubevirtv1.AllowPodBridgeNetworkLiveMigrationAnnotation]
	switch {
	case !connected, binding.Masquerade != nil, slices.Contains(t.Passt, binding.Name):
		return Verdict{}
	case binding.Binding != nil:
		return undetermined("KubeVirt's configuration decides whether the binding plugin %s can migrate", binding.Binding.Name)
	case allowed:
		return Verdict{}
	case binding.Bridge == nil && t.Spec.Preference != nil:
		return undetermined("the pod network is bridged, which cannot migrate, unless the preference chooses masquerade")
	}
	return blocked(kubevirtv1.VirtualMachineInstanceReasonInterfaceNotMigratable, "the pod network is bridged, and the VM would lose its address")
}

// Passt returns the names of the interfaces with passtBinding in a VM spec that decodes.
func Passt(raw []byte) (names []string) {
	var vm struct {
		Template struct {
			Spec struct {
				Domain struct {
					Devices struct {
						Interfaces []struct {
							Name         string
							PasstBinding *struct{}
						}
					}
				}
			}
		}
	}
	_ = json.Unmarshal(raw, &vm) // A binding that is no object is KubeVirt's to refuse.
	for _, nic := range vm.Template.Spec.Domain.Devices.Interfaces {
		if nic.PasstBinding != nil {
			names = append(names, nic.Name)
		}
	}
	return names
}

// podBinding returns the interface on the pod network. A VM that lists no networks gets one without asking.
func podBinding(spec *kubevirtv1.VirtualMachineInstanceSpec) (nic kubevirtv1.Interface, connected bool) {
	devices := &spec.Domain.Devices
	if len(spec.Networks) == 0 && len(devices.Interfaces) == 0 {
		return nic, ptr.Deref(devices.AutoattachPodInterface, true)
	}
	for _, nic := range devices.Interfaces {
		if slices.ContainsFunc(spec.Networks, func(n kubevirtv1.Network) bool { return n.Pod != nil && n.Name == nic.Name }) {
			return nic, true
		}
	}
	return nic, false
}

func (t Template) devices() Verdict {
	domain := &t.Spec.Template.Spec.Domain
	switch {
	case len(domain.Devices.GPUs) > 0:
		return blocked(kubevirtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable, "the GPU %s cannot migrate", domain.Devices.GPUs[0].Name)
	case len(domain.Devices.HostDevices) > 0:
		return blocked(kubevirtv1.VirtualMachineInstanceReasonHostDeviceNotMigratable, "the host device %s cannot migrate", domain.Devices.HostDevices[0].Name)
	case domain.LaunchSecurity != nil && domain.LaunchSecurity.SEV != nil:
		return blocked(kubevirtv1.VirtualMachineInstanceReasonSEVNotMigratable, "memory that SEV encrypts cannot migrate")
	case domain.LaunchSecurity != nil && t.Spec.Template.Spec.Architecture == "s390x":
		return blocked(kubevirtv1.VirtualMachineInstanceReasonSecureExecutionNotMigratable, "a Secure Execution guest cannot migrate")
	case slices.ContainsFunc(domain.Devices.Disks, func(d kubevirtv1.Disk) bool { return d.LUN != nil && d.LUN.Reservation }):
		return blocked(kubevirtv1.VirtualMachineInstanceReasonPRNotMigratable, "a SCSI persistent reservation cannot migrate")
	case domain.Features != nil && domain.Features.HypervPassthrough != nil && ptr.Deref(domain.Features.HypervPassthrough.Enabled, false):
		return blocked(kubevirtv1.VirtualMachineInstanceReasonHypervPassthroughNotMigratable, "Hyper-V passthrough cannot migrate")
	}
	return Verdict{}
}

func (t Template) volumes() Verdict {
	var disks []Disk
	var verdicts []Verdict
	for _, volume := range t.Spec.Template.Spec.Volumes {
		if localHostDisk(volume) {
			return blocked(kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable, "the host disk %s is not shared", volume.Name)
		}
		claim, _ := claimOf(volume)
		if i := slices.IndexFunc(t.Disks, func(d topology.Disk) bool { return d.Name == claim }); i >= 0 {
			disks, verdicts = append(disks, t.disk(t.Disks[i])), append(verdicts, t.sharing(t.Disks[i]))
		}
	}
	if unshared := filter(disks, Disk.Unshared); len(unshared) > 0 {
		return notShared(unshared)
	}
	if unknown := filter(disks, func(d Disk) bool { return len(d.AccessModes) == 0 }); len(unknown) > 0 {
		verdicts = append(verdicts, undetermined("nothing tells the access modes of %s", Describe(unknown)))
	}
	return gravest(verdicts)
}

// sharing judges a disk that asks for ReadWriteMany itself.
func (t Template) sharing(found topology.Disk) Verdict {
	if found.Class == nil || !slices.Contains(found.AccessModes, corev1.ReadWriteMany) {
		return Verdict{}
	}
	switch shares, certain := t.Storage.Shares(found.Class, found.VolumeMode); {
	case shares:
		return Verdict{}
	case certain:
		return blocked(kubevirtv1.VirtualMachineInstanceReasonDisksNotMigratable,
			"%s asks for ReadWriteMany, which the class's StorageProfile does not offer in that volume mode, so expect the provisioner to refuse it", t.disk(found))
	}
	return undetermined("%s asks for ReadWriteMany, which its backend is not known to give", t.disk(found))
}

// gravest returns the first verdict that blocks, or else the first that is in doubt, or else one that allows.
func gravest(verdicts []Verdict) Verdict {
	for _, status := range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown} {
		if i := slices.IndexFunc(verdicts, func(v Verdict) bool { return v.Status == status }); i >= 0 {
			return verdicts[i]
		}
	}
	return Verdict{Status: metav1.ConditionTrue, Reason: infrav1.ReasonMigratable}
}

func (t Template) disk(found topology.Disk) Disk {
	disk := Disk{Claim: found.Name, AccessModes: found.AccessModes}
	switch {
	case found.Volume != nil:
		disk.Class, disk.Affinity = found.Volume.Spec.StorageClassName, ptr.Deref(found.Volume.Spec.NodeAffinity, corev1.VolumeNodeAffinity{}).Required
	case found.Class != nil:
		disk.Class = found.Class.Name
		if len(disk.AccessModes) == 0 {
			disk.AccessModes = t.Storage.AccessModes(found.Class, found.VolumeMode)
		}
	}
	return disk
}

func (t Template) tie() string {
	for _, found := range t.Disks {
		disk := t.disk(found)
		if disk.onOneHost() {
			return fmt.Sprintf("%s is bound to one host", disk)
		}
		if found.Class == nil {
			continue
		}
		if reach := t.Storage.Reach(found.Class, nil); reach.Kind == infrav1.ReachNodeLocal {
			return fmt.Sprintf("%s is bound to the hosts that hold it: %s", disk, reach.Reason)
		}
	}
	return ""
}
