// Package vm imitates KubeVirt's VirtualMachine controller.
package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/admission"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/cdi"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

const (
	byClaim   = "claims"
	finalizer = kubevirtv1.VirtualMachineControllerFinalizer
)

// Controller gives each VM its DataVolumes and, as its run strategy says, a VMI.
type Controller struct {
	Client client.Client
	// Live reads past the cache.
	Live client.Reader
}

// Setup adds the controller to the manager.
func (c *Controller) Setup(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetFieldIndexer().IndexField(ctx, &kubevirtv1.VirtualMachine{}, byClaim, func(obj client.Object) []string {
		if template := obj.(*kubevirtv1.VirtualMachine).Spec.Template; template != nil {
			return virt.ClaimNames(&template.Spec)
		}
		return nil
	}); err != nil {
		return err
	}
	users := loop.Indexed(c.Client, &kubevirtv1.VirtualMachineList{}, byClaim)
	return loop.New(mgr, "vm", &kubevirtv1.VirtualMachine{}).
		Watches(&kubevirtv1.VirtualMachineInstance{}, &handler.EnqueueRequestForObject{}).
		Watches(&cdiv1.DataVolume{}, users).
		Watches(&corev1.PersistentVolumeClaim{}, users).
		Watches(&kubevirtv1.KubeVirt{}, loop.All(c.Client, &kubevirtv1.VirtualMachineList{})).
		Complete(loop.Each(c.Client, c.reconcile))
}

func (c *Controller) reconcile(ctx context.Context, vm *kubevirtv1.VirtualMachine) error {
	var reader client.Reader = c.Client
	// A request that a stale cache still shows would be carried out twice.
	if len(vm.Status.VolumeRequests)+len(vm.Status.StateChangeRequests) > 0 || vm.DeletionTimestamp != nil {
		reader = c.Live
	}
	vm, err := loop.Find[kubevirtv1.VirtualMachine](ctx, reader, vm.Namespace, vm.Name)
	if vm == nil || vm.Spec.Template == nil {
		return err
	}
	vmi, err := loop.Find[kubevirtv1.VirtualMachineInstance](ctx, reader, vm.Namespace, vm.Name)
	if err != nil {
		return err
	}
	if vmi != nil && !metav1.IsControlledBy(vmi, vm) {
		vmi = nil
	}

	var failure error
	switch {
	case vm.DeletionTimestamp == nil:
		failure = c.sync(ctx, vm, vmi)
	case vmi == nil || slices.Contains(vm.Finalizers, metav1.FinalizerOrphanDependents):
		return loop.Release(ctx, c.Client, vm, finalizer)
	default:
		failure = loop.Delete(ctx, c.Client, vmi)
	}
	if apierrors.IsConflict(failure) {
		return failure
	}
	return errors.Join(failure, c.updateStatus(ctx, vm, vmi, failure))
}

func (c *Controller) sync(ctx context.Context, vm *kubevirtv1.VirtualMachine, vmi *kubevirtv1.VirtualMachineInstance) error {
	if err := loop.Hold(ctx, c.Client, vm, finalizer); err != nil {
		return err
	}
	if err := c.applyVolumeRequests(ctx, vm, vmi); err != nil {
		return err
	}
	disksReady, err := c.createDataVolumes(ctx, vm)
	if err != nil {
		return err
	}
	switch {
	case vmi == nil && disksReady && wantsStart(vm):
		return c.start(ctx, vm)
	case vmi == nil || vmi.DeletionTimestamp != nil:
		return nil
	case wantsStop(vm, vmi):
		return c.stop(ctx, vm, vmi)
	}
	return c.updateLive(ctx, vm, vmi)
}

// createDataVolumes reports whether every template's DataVolume is far enough for the VM to start.
func (c *Controller) createDataVolumes(ctx context.Context, vm *kubevirtv1.VirtualMachine) (ready bool, err error) {
	ready = true
	for _, template := range vm.Spec.DataVolumeTemplates {
		dv, err := loop.Find[cdiv1.DataVolume](ctx, c.Client, vm.Namespace, template.Name)
		if err != nil {
			return false, err
		}
		if dv == nil {
			if dv, err = c.createDataVolume(ctx, vm, template.DeepCopy()); err != nil {
				return false, fmt.Errorf("failed to create DataVolume: %w", err)
			}
		}
		if bound := cdi.Condition(dv, cdiv1.DataVolumeBound); bound.Reason == cdi.ReasonExceededQuota {
			return false, fmt.Errorf("DataVolume %s importer is not running due to an error: %s", dv.Name, bound.Message)
		}
		phase := dv.Status.Phase
		ready = ready && (phase == cdiv1.Succeeded || phase == cdiv1.WaitForFirstConsumer || phase == cdiv1.PendingPopulation)
	}
	return ready, nil
}

func (c *Controller) createDataVolume(ctx context.Context, vm *kubevirtv1.VirtualMachine, template *kubevirtv1.DataVolumeTemplateSpec) (*cdiv1.DataVolume, error) {
	dv := &cdiv1.DataVolume{ObjectMeta: ownedMeta(vm, template.Name, template.ObjectMeta), Spec: template.Spec}
	metav1.SetMetaDataLabel(&dv.ObjectMeta, kubevirtv1.CreatedByLabel, string(vm.UID))
	metav1.SetMetaDataAnnotation(&dv.ObjectMeta, cdi.AllowAdoption, "true")
	if dv.Spec.Source != nil && dv.Spec.Source.PVC != nil && dv.Spec.Source.PVC.Namespace == "" {
		dv.Spec.Source.PVC.Namespace = vm.Namespace
	}
	if err := admission.CheckDataVolume(ctx, c.Client, dv); err != nil {
		return nil, err
	}
	return dv, loop.Create(ctx, c.Client, dv)
}

func ownedMeta(vm *kubevirtv1.VirtualMachine, name string, template metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:       vm.Namespace,
		Name:            name,
		Labels:          template.Labels,
		Annotations:     template.Annotations,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vm, kubevirtv1.VirtualMachineGroupVersionKind)},
	}
}
