package vms

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	kubevirtv1 "kubevirt.io/api/core/v1"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/topology"
)

// cloudInitVolume is CAPK's name for the volume and disk that carry the userdata.
const cloudInitVolume = "cloudinitvolume"

// Blueprint is everything that a machine's VM is made from.
type Blueprint struct {
	Owner    Owner
	Role     string
	Template *infrav1.VirtualMachineTemplateSpec
	Decision topology.Decision
	Userdata []byte
}

// render returns the VM as far as Berth's KubeVirt API can express it. It only changes list items in place or appends
// to them, which is what lets withUnknownFields match items by position.
func (b Blueprint) render(namespace string) (*kubevirtv1.VirtualMachine, error) {
	if causes := validation.IsValidLabelValue(b.Owner.Name); len(causes) > 0 {
		return nil, problem.Stalled(infrav1.ReasonVMCreateFailed,
			"the name %s cannot label a VM, so choose another: %s", b.Owner.Name, strings.Join(causes, "; "))
	}
	spec, err := b.Template.Decode()
	if err != nil {
		return nil, problem.Stalled(infrav1.ReasonVMCreateFailed, "%v", err)
	}
	own := labels.Merge(b.Owner.labels(), labels.Set{
		kubevirtv1.VirtualMachineLabel: b.Owner.Name,
		"name":                         b.Owner.Name,
		infrav1.RoleLabel:              b.Role,
	})
	vm := &kubevirtv1.VirtualMachine{
		TypeMeta: metav1.TypeMeta{APIVersion: kubevirtv1.GroupVersion.String(), Kind: kubevirtv1.VirtualMachineGroupVersionKind.Kind},
		ObjectMeta: metav1.ObjectMeta{
			Name:        b.Owner.Name,
			Namespace:   namespace,
			Labels:      labels.Merge(b.Template.ObjectMeta.Labels, own),
			Annotations: maps.Clone(b.Template.ObjectMeta.Annotations),
		},
		Spec: *spec,
	}
	vm.Spec.Template.ObjectMeta.Labels = labels.Merge(vm.Spec.Template.ObjectMeta.Labels, own)
	if vm.Spec.RunStrategy == nil && vm.Spec.Running == nil { //nolint:staticcheck // Old templates still say running.
		vm.Spec.RunStrategy = new(kubevirtv1.RunStrategyAlways)
	}
	b.nameDataVolumes(&vm.Spec)
	if err := b.attachUserdata(&vm.Spec.Template.Spec); err != nil {
		return nil, err
	}
	b.Decision.Apply(vm)
	return vm, nil
}

// nameDataVolumes gives each DataVolume a name of this machine's, as KubeVirt would share one between machines.
func (b Blueprint) nameDataVolumes(spec *kubevirtv1.VirtualMachineSpec) {
	renamed := map[string]string{}
	for i := range spec.DataVolumeTemplates {
		template := &spec.DataVolumeTemplates[i]
		renamed[template.Name] = b.Owner.dataVolumeName(template.Name)
		template.Name = renamed[template.Name]
		template.Labels = labels.Merge(template.Labels, b.Owner.labels())
	}
	rename := func(name *string) {
		if to, ok := renamed[*name]; ok {
			*name = to
		}
	}
	for _, volume := range spec.Template.Spec.Volumes {
		switch {
		case volume.DataVolume != nil:
			rename(&volume.DataVolume.Name)
		case volume.PersistentVolumeClaim != nil:
			rename(&volume.PersistentVolumeClaim.ClaimName)
		}
	}
}

// attachUserdata uses the template's own cloud-init volume, as a VM can have only one, or else adds a config drive.
func (b Blueprint) attachUserdata(spec *kubevirtv1.VirtualMachineInstanceSpec) error {
	i := slices.IndexFunc(spec.Volumes, func(v kubevirtv1.Volume) bool {
		return v.CloudInitConfigDrive != nil || v.CloudInitNoCloud != nil
	})
	if i < 0 {
		i = len(spec.Volumes)
		spec.Volumes = append(spec.Volumes, kubevirtv1.Volume{
			Name:         cloudInitVolume,
			VolumeSource: kubevirtv1.VolumeSource{CloudInitConfigDrive: &kubevirtv1.CloudInitConfigDriveSource{}},
		})
	}
	volume := spec.Volumes[i]
	// The two sources differ only in their JSON names.
	source := volume.CloudInitConfigDrive
	if source == nil {
		source = (*kubevirtv1.CloudInitConfigDriveSource)(volume.CloudInitNoCloud)
	}
	if source.UserData != "" || source.UserDataBase64 != "" || source.UserDataSecretRef != nil {
		return problem.Stalled(infrav1.ReasonVMCreateFailed,
			"volume %s has userdata of its own, which would displace the bootstrap data; move it to the bootstrap config", volume.Name)
	}
	source.UserDataSecretRef = &corev1.LocalObjectReference{Name: b.Owner.secretName()}

	disks := &spec.Domain.Devices.Disks
	if !slices.ContainsFunc(*disks, func(d kubevirtv1.Disk) bool { return d.Name == volume.Name }) {
		*disks = append(*disks, kubevirtv1.Disk{
			Name:       volume.Name,
			DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
		})
	}
	return nil
}
