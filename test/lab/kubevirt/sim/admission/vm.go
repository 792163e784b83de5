package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"kubevirt.io/api/instancetype"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	templateField = "spec.template.spec"
	requestsField = "Status.volumeRequests"
)

var runStrategies = []kubevirtv1.VirtualMachineRunStrategy{
	kubevirtv1.RunStrategyAlways, kubevirtv1.RunStrategyHalted, kubevirtv1.RunStrategyManual,
	kubevirtv1.RunStrategyRerunOnFailure, kubevirtv1.RunStrategyOnce,
}

func (w *Webhooks) defaultVM(ctx context.Context, vm *kubevirtv1.VirtualMachine) error {
	if matcher := vm.Spec.Instancetype; matcher != nil {
		matcher.Kind = cmp.Or(matcher.Kind, instancetype.ClusterSingularResourceName)
	}
	if matcher := vm.Spec.Preference; matcher != nil {
		matcher.Kind = cmp.Or(matcher.Kind, instancetype.ClusterSingularPreferenceResourceName)
	}
	if vm.Spec.Template == nil {
		return nil
	}
	defaultMachine(&vm.Spec.Template.Spec)
	// A preference that cannot be found yet does not stop the VM from being stored.
	if preference, err := virt.Preference(ctx, w.Client, vm); err == nil && preference != nil && preference.Volumes != nil {
		preferClass(vm, preference.Volumes.PreferredStorageClassName)
	}
	return nil
}

func preferClass(vm *kubevirtv1.VirtualMachine, class string) {
	if class == "" {
		return
	}
	for _, template := range vm.Spec.DataVolumeTemplates {
		if claim := template.Spec.PVC; claim != nil {
			claim.StorageClassName = cmp.Or(claim.StorageClassName, &class)
		}
		if storage := template.Spec.Storage; storage != nil {
			storage.StorageClassName = cmp.Or(storage.StorageClassName, &class)
		}
	}
}

func (w *Webhooks) validateVM(ctx context.Context, _, vm *kubevirtv1.VirtualMachine) error {
	if vm.DeletionTimestamp != nil {
		return nil
	}
	if err := CheckVM(ctx, w.Client, vm); err != nil {
		return err
	}
	return CheckVolumeRequests(ctx, w.Client, vm)
}

// CheckVM refuses a VM whose spec KubeVirt would refuse.
func CheckVM(ctx context.Context, c client.Reader, vm *kubevirtv1.VirtualMachine) error {
	if vm.Spec.Template == nil {
		return invalid("spec.template", "missing virtual machine template.")
	}
	var found causes
	switch strategy := vm.Spec.RunStrategy; {
	case strategy != nil && vm.Spec.Running != nil:
		found.addf("spec.running", "Running and RunStrategy are mutually exclusive. Note that Running is deprecated, please use RunStrategy instead")
	case strategy == nil && vm.Spec.Running == nil:
		found.addf("spec.running", "RunStrategy must be specified")
	case strategy != nil && !slices.Contains(runStrategies, *strategy):
		found.addf("spec.runStrategy", "Invalid RunStrategy (%s)", *strategy)
	}
	spec := vm.Spec.Template.Spec.DeepCopy()
	if size, err := virt.Instancetype(ctx, c, vm); err == nil {
		if conflict := virt.ApplyInstancetype(spec, size); conflict != nil {
			found.addf(templateField, "%v", conflict)
		}
	}
	found.checkSpec(templateField, spec)
	for i, template := range vm.Spec.DataVolumeTemplates {
		field := fmt.Sprintf("spec.dataVolumeTemplate[%d]", i)
		switch {
		case template.Name == "":
			found.addf(field, "'name' field must not be empty for DataVolumeTemplate entry %s.name.", field)
		case template.Namespace != "" && template.Namespace != vm.Namespace:
			found.addf(field, "Embedded DataVolume namespace %s differs from VM namespace %s", template.Namespace, vm.Namespace)
		case !slices.Contains(virt.ClaimNames(spec), template.Name):
			found.addf(field, "DataVolumeTemplate entry %s must be referenced in the VMI template's 'volumes' list", field)
		}
		found.checkDataVolumeShape(field, &template.Spec)
	}
	return found.err()
}

// CheckVolumeRequests refuses a VM whose pending volume requests cannot be carried out.
func CheckVolumeRequests(ctx context.Context, c client.Reader, vm *kubevirtv1.VirtualMachine) error {
	if len(vm.Status.VolumeRequests) == 0 {
		return nil
	}
	vmi, err := loop.Find[kubevirtv1.VirtualMachineInstance](ctx, c, vm.Namespace, vm.Name)
	if err != nil {
		return err
	}
	if vmi == nil || !vm.Status.Ready || vmi.DeletionTimestamp != nil {
		vmi = &kubevirtv1.VirtualMachineInstance{}
	}
	var found causes
	spec := vm.Spec.Template.Spec.DeepCopy()
	for _, request := range vm.Status.VolumeRequests {
		if add := request.AddVolumeOptions; add != nil {
			found.checkHotplugDisk(requestsField, "AddVolume request", add.Name, add.Disk)
			if running := virt.FindVolume(&vmi.Spec, add.Name); running != nil && !equality.Semantic.DeepEqual(*running, virt.RequestedVolume(add)) {
				found.addf(requestsField, "AddVolume request for [%s] conflicts with an existing volume of the same name on currently running vmi", add.Name)
			}
		}
		virt.ApplyRequest(spec, request)
	}
	if len(found) == 0 {
		found.checkSpec(templateField, spec)
	}
	if len(found) == 0 && virt.Migrating(vmi) {
		found.addf("spec", "Cannot handle volume requests while VMI migration is in progress")
	}
	return found.err()
}
