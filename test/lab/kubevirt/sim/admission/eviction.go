package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/hosts"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
	"github.com/capi-berth/berth/test/lab/kubevirt/sim/virt"
)

// admitEviction answers every refusal with 429, on which `kubectl drain` tries again.
func (w *Webhooks) admitEviction(ctx context.Context, request admission.Request) admission.Response {
	pod, _ := loop.Find[corev1.Pod](ctx, w.Client, request.Namespace, request.Name) // KubeVirt lets a Pod that it cannot read go.
	var refusal string
	switch {
	case pod == nil:
	case virt.IsAttachment(pod):
		refusal = w.keepAttachment(ctx, pod)
	case virt.IsLauncher(pod) && !hosts.Finished(pod):
		refusal = w.refuseEviction(ctx, pod, isDryRun(request))
	}
	if refusal != "" {
		response := admission.Denied(refusal)
		response.Result.Code, response.Result.Reason = http.StatusTooManyRequests, ""
		return response
	}
	return admission.Allowed("")
}

func isDryRun(request admission.Request) bool {
	var eviction policyv1.Eviction
	if json.Unmarshal(request.Object.Raw, &eviction) == nil && eviction.DeleteOptions != nil && len(eviction.DeleteOptions.DryRun) > 0 {
		return true
	}
	return request.DryRun != nil && *request.DryRun
}

// keepAttachment returns why an attachment Pod must stay, or "". It stays as long as its launcher, whatever the strategy.
func (w *Webhooks) keepAttachment(ctx context.Context, pod *corev1.Pod) string {
	launcher, err := loop.Find[corev1.Pod](ctx, w.Client, pod.Namespace, metav1.GetControllerOf(pod).Name)
	switch {
	case err != nil:
		return fmt.Sprintf("reading the launcher of hotplug pod %s: %v", pod.Name, err)
	case launcher == nil || hosts.Finished(launcher):
		return ""
	}
	return fmt.Sprintf("cannot evict hotplug pod %s, which serves the VMI %s", pod.Name, virt.InstanceName(pod))
}

// refuseEviction returns why the launcher must stay, or "", and marks a VMI that is to be evacuated.
func (w *Webhooks) refuseEviction(ctx context.Context, pod *corev1.Pod, dryRun bool) string {
	vmi := &kubevirtv1.VirtualMachineInstance{}
	if err := w.Client.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: virt.InstanceName(pod)}, vmi); err != nil {
		return fmt.Sprintf("kubevirt failed getting the vmi: %v", err)
	}
	config, err := virt.ReadConfig(ctx, w.Client)
	if err != nil {
		return err.Error()
	}
	triggered := fmt.Sprintf("Eviction triggered evacuation of VMI %q", vmi.Namespace+"/"+vmi.Name)
	switch strategy := config.Eviction(vmi); {
	case strategy == kubevirtv1.EvictionStrategyNone, strategy == kubevirtv1.EvictionStrategyLiveMigrateIfPossible && !vmi.IsMigratable():
		return ""
	case strategy == kubevirtv1.EvictionStrategyLiveMigrate && !vmi.IsMigratable():
		return fmt.Sprintf("VMI %s is configured with an eviction strategy but is not live-migratable", vmi.Name)
	case vmi.IsMarkedForEviction():
		return "Evacuation in progress: " + triggered
	case vmi.Status.NodeName != pod.Spec.NodeName:
		return "Eviction request for target Pod"
	case dryRun:
		return triggered
	}
	before := vmi.DeepCopy()
	vmi.Status.EvacuationNodeName = pod.Spec.NodeName
	if err := w.Client.Patch(ctx, vmi, client.MergeFrom(before)); err != nil {
		return fmt.Sprintf("kubevirt failed marking the vmi for eviction: %v", err)
	}
	return triggered
}
