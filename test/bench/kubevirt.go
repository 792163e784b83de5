package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// playKubeVirt gives each VM a VMI that runs after the boot time, and then a Node. The lab's simulator would take most of
// the machine for Pods, claims and admission.
func (w *world) playKubeVirt(boot time.Duration) error {
	var started stamps
	return follow(w.life, w.management.Config, &kubevirtv1.VirtualMachine{}, func(vm *kubevirtv1.VirtualMachine) {
		if strategy, _ := vm.RunStrategy(); strategy != kubevirtv1.RunStrategyHalted && started.stamp(string(vm.UID)) {
			go func() { w.must(w.boot(w.life, vm.DeepCopy(), time.After(boot))) }()
		}
	}, func(vm *kubevirtv1.VirtualMachine) {
		vmi := &kubevirtv1.VirtualMachineInstance{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, Name: vm.Name}}
		w.must(client.IgnoreNotFound(w.management.Client.Delete(w.life, vmi)))
	})
}

func (w *world) boot(ctx context.Context, vm *kubevirtv1.VirtualMachine, booted <-chan time.Time) error {
	c := w.management.Client
	vmi := &kubevirtv1.VirtualMachineInstance{ObjectMeta: vm.Spec.Template.ObjectMeta, Spec: vm.Spec.Template.Spec}
	vmi.Namespace, vmi.Name, vmi.Status.Phase = vm.Namespace, vm.Name, kubevirtv1.Scheduling
	vmi.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(vm, kubevirtv1.VirtualMachineGroupVersionKind)}
	if err := c.Create(ctx, vmi); err != nil {
		return err
	}
	<-booted

	patch := client.MergeFrom(vmi.DeepCopy())
	vmi.Status.Phase, vmi.Status.NodeName = kubevirtv1.Running, hosts.Name(hosts.ZoneA, 1)
	// On loopback, in case a provider dials it.
	vmi.Status.Interfaces = []kubevirtv1.VirtualMachineInstanceNetworkInterface{{Name: "default", IP: "127.0.0.2", IPs: []string{"127.0.0.2"}}}
	virt.SetCondition(vmi, kubevirtv1.VirtualMachineInstanceReady, true, "", "")
	virt.SetCondition(vmi, kubevirtv1.VirtualMachineInstanceIsMigratable, true, "", "")
	if err := c.Patch(ctx, vmi, patch); err != nil {
		return err
	}
	w.booted.stamp(vm.Name)
	return w.tenant.Client.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: vm.Name, Labels: map[string]string{corev1.LabelHostname: vm.Name}}})
}
