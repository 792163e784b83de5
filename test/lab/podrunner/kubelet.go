package podrunner

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/capi-berth/berth/test/lab/controlplane"
)

const syncInterval = time.Second

// Kubelet runs some of an API server's scheduled Pods, and reports their status. The real Deployment controller does the rest.
type Kubelet struct {
	Runner  Runner
	Selects func(*corev1.Pod) bool
	// IsDown says whether a Node has been lost. It may be nil.
	IsDown func(ctx context.Context, c client.Reader, node string) (bool, error)

	cache   client.Reader
	running sync.Map // From the object's key to its *instance.
}

type instance struct {
	*Pod
	uid types.UID
}

// Run keeps the Pods running until ctx ends. Their processes then are the supervisor's to end.
func (k *Kubelet) Run(ctx context.Context) error {
	manager, err := ctrl.NewManager(k.Runner.Server.Config, controlplane.InProcess())
	if err != nil {
		return err
	}
	k.cache, k.Runner.Restarts = manager.GetClient(), true
	err = ctrl.NewControllerManagedBy(manager).
		Named("podrunner").
		For(&corev1.Pod{}).
		WithEventFilter(predicate.NewPredicateFuncs(func(obj client.Object) bool { return k.Selects(obj.(*corev1.Pod)) })).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
		Complete(k)
	if err != nil {
		return err
	}
	return manager.Start(ctx)
}

// StopPods ends the processes that Run has left.
func (k *Kubelet) StopPods() {
	for key, found := range k.running.Range {
		k.running.Delete(key)
		found.(*instance).Stop()
	}
}

// Pod returns the processes of a Pod object, or nil while it does not run.
func (k *Kubelet) Pod(key client.ObjectKey) *Pod {
	if found, ok := k.running.Load(key); ok {
		return found.(*instance).Pod
	}
	return nil
}

// Reconcile starts, probes or stops one Pod.
func (k *Kubelet) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	key, object := request.NamespacedName, &corev1.Pod{}
	if err := k.cache.Get(ctx, key, object); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if k.IsDown != nil {
		if down, err := k.IsDown(ctx, k.cache, object.Spec.NodeName); err != nil {
			return ctrl.Result{}, err
		} else if down {
			if found, ok := k.running.LoadAndDelete(key); ok {
				found.(*instance).Kill()
			}
			return ctrl.Result{RequeueAfter: syncInterval}, nil
		}
	}
	wanted := object.Spec.NodeName != "" && object.DeletionTimestamp == nil && object.Status.Phase != corev1.PodFailed
	if found, ok := k.running.Load(key); ok && (!wanted || found.(*instance).uid != object.UID) {
		k.running.Delete(key) // First, so that nobody is given a Pod whose ports are closing.
		found.(*instance).Stop()
	}
	if !wanted {
		return ctrl.Result{}, nil
	}
	if k.Pod(key) == nil {
		pod, err := k.Runner.Start(ctx, key.Namespace, key.Name, corev1.PodTemplateSpec{Spec: object.Spec})
		if err != nil {
			return ctrl.Result{}, err
		}
		k.running.Store(key, &instance{Pod: pod, uid: object.UID})
	}
	containers, err := k.Pod(key).Sync(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: syncInterval}, k.report(ctx, object, containers)
}

func (k *Kubelet) report(ctx context.Context, pod *corev1.Pod, containers []corev1.ContainerStatus) error {
	if equality.Semantic.DeepEqual(pod.Status.ContainerStatuses, containers) {
		return nil
	}
	ready := corev1.ConditionTrue
	if slices.ContainsFunc(containers, func(c corev1.ContainerStatus) bool { return !c.Ready }) {
		ready = corev1.ConditionFalse
	}
	base := client.StrategicMergeFrom(pod.DeepCopy())
	pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodRunning, containers
	for _, kind := range []corev1.PodConditionType{corev1.ContainersReady, corev1.PodReady} {
		others := slices.DeleteFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
		pod.Status.Conditions = slices.Concat(others, []corev1.PodCondition{{Type: kind, Status: ready, LastTransitionTime: metav1.Now()}})
	}
	return client.IgnoreNotFound(k.Runner.Server.Client.Status().Patch(ctx, pod, base))
}
