package lab

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
	"github.com/capi-berth/berth/csi-bridge/controller"
	"github.com/capi-berth/berth/csi-bridge/deploy"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
)

var toleratesReserved = []corev1.Toleration{{Key: hosts.ReservedKey, Operator: corev1.TolerationOpExists}}

// Preferring starts a VM on a host, also a reserved one, for as long as that takes any.
func Preferring(host string) func(*kubevirtv1.VirtualMachineSpec) {
	return func(vm *kubevirtv1.VirtualMachineSpec) {
		vm.Template.Spec.Affinity, vm.Template.Spec.Tolerations = preference(host), toleratesReserved
	}
}

// PinnedTo lets a VM run only on one host.
func PinnedTo(host string) func(*kubevirtv1.VirtualMachineSpec) {
	return func(vm *kubevirtv1.VirtualMachineSpec) {
		vm.Template.Spec.NodeSelector, vm.Template.Spec.Tolerations = map[string]string{corev1.LabelHostname: host}, toleratesReserved
	}
}

func preference(node string) *corev1.Affinity {
	return &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 100, Preference: corev1.NodeSelectorTerm{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
		}}},
	}}
}

// StatefulSet returns one whose Pod uses the claim of its name, and runs on the first of two Nodes, or else on the second.
func StatefulSet(name, first, second string) *appsv1.StatefulSet {
	pod, labels := Pod(name, ""), map[string]string{"app": name}
	pod.Spec.Affinity = preference(first)
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{first, second}}},
	}}}
	return &appsv1.StatefulSet{ObjectMeta: pod.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
	}}
}

// AwaitStatefulPod waits until the Pod of a StatefulSet runs on a Node.
func (c *Cluster) AwaitStatefulPod(ctx context.Context, name, node string) error {
	err := c.awaitPod(ctx, name+"-0", func(pod *corev1.Pod) bool { return pod.Spec.NodeName == node })
	if err != nil {
		return fmt.Errorf("on %s: %w", node, err)
	}
	return nil
}

// SetOutOfService gives a host the taint that a fencing agent would, or takes it away.
func (i *Infra) SetOutOfService(ctx context.Context, name string, tainted bool) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		var host corev1.Node
		if err := i.Client.Get(ctx, client.ObjectKey{Name: name}, &host); err != nil {
			return err
		}
		host.Spec.Taints = slices.DeleteFunc(host.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService })
		if tainted {
			host.Spec.Taints = append(host.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute})
		}
		return i.Client.Update(ctx, &host)
	})
}

// ForceDeletePods does to a namespace's Pods on a host what an impatient operator would.
func (i *Infra) ForceDeletePods(ctx context.Context, namespace, host string) error {
	return i.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": host}, client.GracePeriodSeconds(0))
}

// StartDriverWithStandby is StartDriver with the default number of pods, on the reserved hosts.
func (c *Cluster) StartDriverWithStandby(ctx context.Context) error {
	return c.patchBridge(ctx, infrav1.StorageBridgeSpec{
		Driver: infrav1.Driver{Image: DriverImage, NodeSelector: map[string]string{hosts.ReservedKey: "true"}, Tolerations: toleratesReserved},
	})
}

// AwaitLeadingDriver waits until the CSI controller has some pods running, of which one holds the lease, and returns that one.
func (c *Cluster) AwaitLeadingDriver(ctx context.Context, running int) (leader DriverPod, err error) {
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return leader, err
	}
	err = c.lab.Await(ctx, func(ctx context.Context) error {
		var lease coordinationv1.Lease
		if err := tenant.Client.Get(ctx, client.ObjectKey{Namespace: deploy.TenantNamespace, Name: controller.LeaseName}, &lease); err != nil {
			return err
		}
		pods, err := c.DriverPods(ctx)
		for _, leader = range pods {
			if strings.HasPrefix(*lease.Spec.HolderIdentity, leader.Name) && len(pods) >= running {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("%d pods run, and %s holds the lease", len(pods), *lease.Spec.HolderIdentity))
	})
	return leader, err
}
