package vms

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/internal/infracluster"
	"github.com/capi-berth/berth/internal/problem"
	"github.com/capi-berth/berth/internal/rules/netconfig"
	"github.com/capi-berth/berth/internal/rules/rootdisk"
	"github.com/capi-berth/berth/internal/safely"
)

const (
	// cloudInitVolume is CAPK's name for the volume and disk that carry the userdata.
	cloudInitVolume = "cloudinitvolume"
	// The keys that KubeVirt reads from a cloud-init Secret.
	userdataKey    = "userdata"
	networkdataKey = "networkdata"
)

// attachCloudInit points the VM at the Secret that it returns.
func (b Blueprint) attachCloudInit(vm *kubevirtv1.VirtualMachine) (*corev1.Secret, error) {
	volume := b.cloudInitVolume(&vm.Spec.Template.Spec)
	source, format := volume.CloudInitConfigDrive, netconfig.ConfigDrive
	if source == nil {
		// The two sources differ only in their JSON names.
		source, format = (*kubevirtv1.CloudInitConfigDriveSource)(volume.CloudInitNoCloud), netconfig.NoCloud
	}
	if source.UserData != "" || source.UserDataBase64 != "" || source.UserDataSecretRef != nil {
		return nil, problem.Stalled(infrav1.ReasonVMCreateFailed,
			"volume %s has userdata of its own, which would displace the bootstrap data; move it to the bootstrap config", volume.Name)
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: b.Owner.secretName(), Namespace: vm.Namespace, Labels: b.Owner.labels()},
		Type:       clusterv1.ClusterSecretType,
		Data:       map[string][]byte{userdataKey: b.Userdata},
	}
	source.UserDataSecretRef = &corev1.LocalObjectReference{Name: secret.Name}

	var interfaces []netconfig.Interface
	switch own := source.NetworkData != "" || source.NetworkDataBase64 != "" || source.NetworkDataSecretRef != nil; {
	case own && len(b.Addresses) > 0:
		return nil, problem.Stalled(infrav1.ReasonInvalidNetwork, "volume %s has network data of its own; remove that, or network.static", volume.Name)
	case len(b.Addresses) > 0:
		interfaces = b.configureInterfaces(vm)
	case !own && b.remembersMAC(&vm.Spec.Template.Spec):
		interfaces = b.keepFirstInterface(vm)
	}
	if len(interfaces) == 0 {
		return secret, nil
	}
	source.NetworkDataSecretRef = &corev1.LocalObjectReference{Name: secret.Name}
	var err error
	secret.Data[networkdataKey], err = format(interfaces)
	return secret, err
}

// cloudInitVolume returns the template's own cloud-init volume, as a VM can have only one, or else adds one.
func (b Blueprint) cloudInitVolume(spec *kubevirtv1.VirtualMachineInstanceSpec) kubevirtv1.Volume {
	volume := kubevirtv1.Volume{Name: cloudInitVolume}
	switch i := slices.IndexFunc(spec.Volumes, func(v kubevirtv1.Volume) bool {
		return v.CloudInitConfigDrive != nil || v.CloudInitNoCloud != nil
	}); {
	case i >= 0:
		volume = spec.Volumes[i]
	case b.Spec.CloudInit == infrav1.CloudInitNoCloud:
		volume.CloudInitNoCloud = &kubevirtv1.CloudInitNoCloudSource{}
		spec.Volumes = append(spec.Volumes, volume)
	default:
		volume.CloudInitConfigDrive = &kubevirtv1.CloudInitConfigDriveSource{}
		spec.Volumes = append(spec.Volumes, volume)
	}

	devices := &spec.Domain.Devices
	isCloudInit := func(d kubevirtv1.Disk) bool { return d.Name == volume.Name }
	if !slices.ContainsFunc(devices.Disks, isCloudInit) {
		// It comes after the disks that KubeVirt would add, as a guest boots from the first.
		devices.Disks = append(slices.DeleteFunc(rootdisk.Disks(spec), isCloudInit), kubevirtv1.Disk{
			Name:       volume.Name,
			DiskDevice: kubevirtv1.DiskDevice{Disk: &kubevirtv1.DiskTarget{Bus: kubevirtv1.DiskBusVirtio}},
		})
	}
	return volume
}

// RenewUserdata gives a VM that Berth made other userdata, and reports whether that was a change.
func RenewUserdata(ctx context.Context, infra *infracluster.Access, owner Owner, userdata []byte) (bool, error) {
	secret, err := infracluster.OrNil(infra.Secrets().Fetch(ctx, owner.secretName()))
	if err != nil || secret == nil || !owner.Owns(secret) || slices.Equal(secret.Data[userdataKey], userdata) {
		return false, err
	}
	data := map[string][]byte{}
	maps.Copy(data, secret.Data)
	data[userdataKey] = userdata
	if err := safely.Patch(ctx, infra.Client(), secret, func() { secret.Data = data }); err != nil {
		return false, fmt.Errorf("renewing the userdata in Secret %s: %w", secret.Name, err)
	}
	return true, nil
}
