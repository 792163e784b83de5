package subresources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	vmKind  = "virtualmachine"
	vmiKind = "virtualmachineinstance"
)

// volumeChange is an addvolume or removevolume call.
type volumeChange struct {
	kubevirtv1.VirtualMachineVolumeRequest
	volume string
	dryRun []string
}

func volumeAction(a *API, parse func(io.Reader) (volumeChange, error), apply func(context.Context, *virt.Config, client.ObjectKey, volumeChange) error) action {
	return func(ctx context.Context, key client.ObjectKey, body io.Reader) error {
		config, err := virt.ReadConfig(ctx, a.Client)
		if err != nil {
			return err
		}
		if !config.Enabled(virt.HotplugVolumes) && !config.Enabled(virt.DeclarativeHotplugVolumes) {
			return apierrors.NewBadRequest("Enable DeclarativeHotplugVolumes or HotplugVolumes feature gate to use this API.")
		}
		change, err := parse(body)
		if err != nil {
			return err
		}
		if change.dryRun != nil && len(change.dryRun) == 0 {
			return errors.New("an empty dryRun list makes KubeVirt panic")
		}
		return apply(ctx, config, key, change)
	}
}

func addRequest(body io.Reader) (change volumeChange, err error) {
	add := &kubevirtv1.AddVolumeOptions{}
	switch err := decode(body, add); {
	case err != nil:
		return change, err
	case add.Name == "":
		return change, apierrors.NewBadRequest("AddVolumeOptions requires name to be set")
	case add.Disk == nil:
		return change, apierrors.NewBadRequest("AddVolumeOptions requires disk to not be nil")
	case add.VolumeSource == nil:
		return change, apierrors.NewBadRequest("AddVolumeOptions requires VolumeSource to not be nil")
	}
	volume := virt.RequestedVolume(add)
	add.Disk.Name = add.Name
	add.VolumeSource = &kubevirtv1.HotplugVolumeSource{DataVolume: volume.DataVolume, PersistentVolumeClaim: volume.PersistentVolumeClaim}
	return volumeChange{kubevirtv1.VirtualMachineVolumeRequest{AddVolumeOptions: add}, add.Name, add.DryRun}, nil
}

func removeRequest(body io.Reader) (change volumeChange, err error) {
	remove := &kubevirtv1.RemoveVolumeOptions{}
	if err := decode(body, remove); err != nil {
		return change, err
	}
	if remove.Name == "" {
		return change, apierrors.NewBadRequest("RemoveVolumeOptions requires name to be set")
	}
	return volumeChange{kubevirtv1.VirtualMachineVolumeRequest{RemoveVolumeOptions: remove}, remove.Name, remove.DryRun}, nil
}

// clash returns why the change makes no sense for the spec, or "".
func (c volumeChange) clash(spec *kubevirtv1.VirtualMachineInstanceSpec) string {
	if add := c.AddVolumeOptions; add != nil {
		if virt.FindVolume(spec, add.Name) != nil {
			return fmt.Sprintf("Unable to add volume [%s] because volume with that name already exists", add.Name)
		}
		if source := virt.ClaimName(virt.RequestedVolume(add)); slices.Contains(virt.ClaimNames(spec), source) {
			return fmt.Sprintf("Unable to add volume source [%s] because it already exists", source)
		}
		return ""
	}
	// A claim's name passes this check too, although nothing is then removed.
	i := slices.IndexFunc(spec.Volumes, func(v kubevirtv1.Volume) bool { return v.Name == c.volume || virt.ClaimName(v) == c.volume })
	if i < 0 {
		return fmt.Sprintf("Unable to remove volume [%s] because it does not exist", c.volume)
	}
	if !virt.Hotpluggable(spec.Volumes[i]) {
		return fmt.Sprintf("Unable to remove volume [%s] because it is not hotpluggable", spec.Volumes[i].Name)
	}
	return ""
}

func (a *API) changeVM(ctx context.Context, config *virt.Config, key client.ObjectKey, change volumeChange) error {
	vm := &kubevirtv1.VirtualMachine{}
	if err := a.Client.Get(ctx, key, vm); err != nil {
		return err
	}
	spec := &vm.Spec.Template.Spec
	if clash := change.clash(spec); clash != "" {
		return conflict(vmKind, vm.Name, "%s", clash)
	}
	if !config.Declarative() {
		return a.queue(ctx, vm, change)
	}
	before := spec.DeepCopy()
	virt.ApplyRequest(spec, change.VirtualMachineVolumeRequest)
	if err := admission.CheckVM(ctx, a.Client, vm); err != nil {
		return err
	}
	return patchFailure("vm", a.writer(change.dryRun).Patch(ctx, vm, swapVolumes("/spec/template/spec", before, spec)))
}

// queue leaves the change in the VM's status, for its controller.
func (a *API) queue(ctx context.Context, vm *kubevirtv1.VirtualMachine, change volumeChange) error {
	before, adding := vm.Status.VolumeRequests, change.AddVolumeOptions != nil
	vm.Status.VolumeRequests = nil
	for _, pending := range before {
		adds := pending.AddVolumeOptions != nil && pending.AddVolumeOptions.Name == change.volume
		removes := pending.RemoveVolumeOptions != nil && pending.RemoveVolumeOptions.Name == change.volume
		switch {
		case adds && adding:
			return conflict(vmKind, vm.Name, "add volume request for volume [%s] already exists", change.volume)
		case removes:
			return conflict(vmKind, vm.Name, "a remove volume request for volume [%s] already exists and is still being processed", change.volume)
		case !adds:
			vm.Status.VolumeRequests = append(vm.Status.VolumeRequests, pending)
		}
	}
	vm.Status.VolumeRequests = append(vm.Status.VolumeRequests, change.VirtualMachineVolumeRequest)
	if err := admission.CheckVolumeRequests(ctx, a.Client, vm); err != nil {
		return err
	}
	patch := swap("/status/volumeRequests", before, vm.Status.VolumeRequests)
	return patchFailure("vm status", a.writer(change.dryRun).Status().Patch(ctx, vm, patch))
}

func (a *API) changeVMI(ctx context.Context, config *virt.Config, key client.ObjectKey, change volumeChange) error {
	vmi := &kubevirtv1.VirtualMachineInstance{}
	if err := a.Client.Get(ctx, key, vmi); err != nil {
		return err
	}
	if owner := metav1.GetControllerOf(vmi); owner != nil && owner.Kind == "VirtualMachine" && config.Declarative() {
		return apierrors.NewBadRequest(fmt.Sprintf("VMI %s is owned by a VM", key))
	}
	if !vmi.IsRunning() {
		return conflict(vmiKind, vmi.Name, "VMI is not running")
	}
	if clash := change.clash(&vmi.Spec); clash != "" {
		return conflict(vmiKind, vmi.Name, "%s", clash)
	}
	before := vmi.DeepCopy()
	virt.ApplyRequest(&vmi.Spec, change.VirtualMachineVolumeRequest)
	if err := admission.CheckHotplug(before, vmi); err != nil {
		return err
	}
	return patchFailure("vmi", a.writer(change.dryRun).Patch(ctx, vmi, swapVolumes("/spec", &before.Spec, &vmi.Spec)))
}

// patchFailure passes on what is Invalid, as a lost JSON patch test is, and makes a 500 of the rest.
func patchFailure(what string, err error) error {
	if err == nil || apierrors.IsInvalid(err) {
		return err
	}
	return apierrors.NewInternalError(fmt.Errorf("unable to patch %s: %w", what, err))
}

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// jsonPatch conflicts only with changes of the fields that it tests.
type jsonPatch []operation

func (jsonPatch) Type() types.PatchType                { return types.JSONPatchType }
func (p jsonPatch) Data(client.Object) ([]byte, error) { return json.Marshal(p) }

func swap[T any](path string, before, after []T) jsonPatch {
	if len(after) == 0 {
		return jsonPatch{{"test", path, before}, {"remove", path, nil}}
	}
	return jsonPatch{{"test", path, before}, {"add", path, after}}
}

func swapVolumes(prefix string, before, after *kubevirtv1.VirtualMachineInstanceSpec) jsonPatch {
	return append(swap(prefix+"/volumes", before.Volumes, after.Volumes),
		swap(prefix+"/domain/devices/disks", before.Domain.Devices.Disks, after.Domain.Devices.Disks)...)
}
