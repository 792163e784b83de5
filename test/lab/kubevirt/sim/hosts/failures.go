package hosts

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-berth/berth/test/lab/kubevirt/sim/internal/loop"
)

// downAnnotation tells the lab's own parts that a host is off or cut off. Nothing that is tested reads it.
const downAnnotation = "lab.berth.cluster.x-k8s.io/down"

// ReservedKey is a label and a taint of the hosts that AddReserved makes.
const ReservedKey = "lab.berth.cluster.x-k8s.io/reserved"

// GoesOrComes passes the events of hosts that go down or come back.
var GoesOrComes = predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
	return e.ObjectOld.GetAnnotations()[downAnnotation] != e.ObjectNew.GetAnnotations()[downAnnotation]
}}

// AddReserved registers one more host in zone a, for a test to fail. Only Pods that tolerate ReservedKey run there.
func AddReserved(ctx context.Context, c client.Client, name string) error {
	host := node(name, ZoneA)
	host.Labels[ReservedKey] = "true"
	host.Spec.Taints = []corev1.Taint{{Key: ReservedKey, Effect: corev1.TaintEffectNoSchedule}}
	return register(ctx, c, host)
}

// IsDown reports whether nothing on a host can reach the API server. The name may be empty.
func IsDown(ctx context.Context, c client.Reader, name string) (bool, error) {
	if name == "" {
		return false, nil
	}
	host, err := loop.Find[corev1.Node](ctx, c, "", name)
	return err == nil && (host == nil || down(host)), err
}

func down(host *corev1.Node) bool { return metav1.HasAnnotation(host.ObjectMeta, downAnnotation) }

// SetDown stops or resumes all that a host's kubelet and virt-handler do.
func SetDown(ctx context.Context, c client.Client, name string, down bool) error {
	value := "null"
	if down {
		value = `"true"`
	}
	return annotate(ctx, c, name, downAnnotation, value)
}

func annotate(ctx context.Context, c client.Client, name, key, value string) error {
	return c.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}},
		client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, value)))
}

// MarkSilent does what Kubernetes does after 50 s without a heartbeat. The lab's controller manager waits for an hour, so that a
// busy machine fails no host, and so that a test decides when one is noticed. It does add the taints that follow.
func MarkSilent(ctx context.Context, c client.Client, name string) error {
	return errors.Join(
		setReady(ctx, c, name, corev1.ConditionUnknown, "NodeStatusUnknown", ""),
		eachRunningPod(ctx, c, name, func(pod *corev1.Pod) { setPodReady(pod, corev1.ConditionFalse) }),
	)
}

// Reconnect lets a host that was cut off report again.
func Reconnect(ctx context.Context, c client.Client, name string) error {
	return errors.Join(
		eachRunningPod(ctx, c, name, func(pod *corev1.Pod) { setPodReady(pod, corev1.ConditionTrue) }),
		setReady(ctx, c, name, corev1.ConditionTrue, "KubeletReady", ""), SetDown(ctx, c, name, false),
	)
}

// Boot starts a host that is down. It has a new boot ID, and finds its containers dead.
func Boot(ctx context.Context, c client.Client, name string) error {
	return errors.Join(
		setReady(ctx, c, name, corev1.ConditionTrue, "KubeletReady", string(uuid.NewUUID())),
		eachRunningPod(ctx, c, name, func(pod *corev1.Pod) { terminate(pod, corev1.PodFailed) }), SetDown(ctx, c, name, false),
	)
}

// setReady keeps the boot ID if it is given none.
func setReady(ctx context.Context, c client.Client, name string, status corev1.ConditionStatus, reason, bootID string) error {
	var host corev1.Node
	if err := c.Get(ctx, client.ObjectKey{Name: name}, &host); err != nil {
		return err
	}
	patch := client.StrategicMergeFrom(host.DeepCopy())
	for i, condition := range host.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status != status {
			host.Status.Conditions[i].Status, host.Status.Conditions[i].Reason, host.Status.Conditions[i].LastTransitionTime = status, reason, metav1.Now()
		}
	}
	if bootID != "" {
		host.Status.NodeInfo.BootID = bootID
	}
	return c.Status().Patch(ctx, &host, patch)
}

func eachRunningPod(ctx context.Context, c client.Client, host string, change func(*corev1.Pod)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var pods corev1.PodList
		if err := c.List(ctx, &pods, client.MatchingFields{"spec.nodeName": host, "status.phase": string(corev1.PodRunning)}); err != nil {
			return err
		}
		for i := range pods.Items {
			before := pods.Items[i].DeepCopy()
			change(&pods.Items[i])
			if err := loop.SaveStatus(ctx, c, before, &pods.Items[i]); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
		return nil
	})
}

func setPodReady(pod *corev1.Pod, status corev1.ConditionStatus) {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status != status {
			pod.Status.Conditions[i].Status, pod.Status.Conditions[i].LastTransitionTime = status, metav1.Now()
		}
	}
}
