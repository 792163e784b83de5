package guest

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/capi-berth/berth/internal/record"
	"github.com/capi-berth/berth/test/lab/controlplane"
)

const (
	controlPlaneRole = "node-role.kubernetes.io/control-plane"
	// heartbeat is kubelet's own interval. The controller manager allows 50 seconds of silence.
	heartbeat = 10 * time.Second
	// statusReport is kubelet's nodeStatusReportFrequency, at a tenth of its default. After an attach has failed, the controller
	// manager takes the volume for mounted until the next report.
	statusReport = 30 * time.Second
)

// kubelet keeps one Node and its Pods.
type kubelet struct {
	*guest
	tenant *Tenant
	// registered is the record with which the CSI node plugin last registered.
	registered record.Node
}

func (k *kubelet) register(ctx context.Context, config *kubeadm) error {
	version, err := k.version(ctx)
	if err != nil {
		return err
	}
	capacity := corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("8"),
		corev1.ResourceMemory:           resource.MustParse("32Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("32Gi"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: k.hostname(),
			Labels: map[string]string{
				corev1.LabelHostname:   k.hostname(),
				corev1.LabelOSStable:   "linux",
				corev1.LabelArchStable: runtime.GOARCH,
			},
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{Taints: config.taints},
		Status: corev1.NodeStatus{
			Capacity:        capacity,
			Allocatable:     capacity,
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: k.tenant.kubeletPort}},
			NodeInfo:        corev1.NodeSystemInfo{KubeletVersion: version, OperatingSystem: "linux", Architecture: runtime.GOARCH},
		},
	}
	if config.controlPlane {
		node.Labels[controlPlaneRole] = ""
	}
	k.describe(node)
	return client.IgnoreAlreadyExists(k.tenant.Client.Create(ctx, node))
}

// version is that of the image which an operator would give a new machine: the one that kubeadm is configured for. Cluster API
// takes a machine whose kubelet has another for one that is being upgraded. Without kubeadm, it is the API server's.
func (k *kubelet) version(ctx context.Context) (string, error) {
	stored, err := k.tenant.clientset.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "kubeadm-config", metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		server, err := k.tenant.clientset.Discovery().ServerVersion()
		if err != nil {
			return "", err
		}
		return server.GitVersion, nil
	}
	if err != nil {
		return "", err
	}
	var configuration document
	err = yaml.Unmarshal([]byte(stored.Data["ClusterConfiguration"]), &configuration)
	return configuration.KubernetesVersion, err
}

// describe writes the part of the status that follows the running VM.
func (k *kubelet) describe(node *corev1.Node) {
	node.Status.NodeInfo.BootID = string(k.vmi.Load().UID)
	node.Status.Addresses = []corev1.NodeAddress{
		{Type: corev1.NodeHostName, Address: k.hostname()},
		// The only kind of address that the lab's API servers dial.
		{Type: corev1.NodeInternalDNS, Address: controlplane.Loopback.String()},
	}
	if interfaces := k.vmi.Load().Status.Interfaces; len(interfaces) > 0 && interfaces[0].IP != "" {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: interfaces[0].IP})
	}
	setCondition(node, corev1.NodeReady, corev1.ConditionTrue, "KubeletReady")
	for _, pressure := range []corev1.NodeConditionType{corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		setCondition(node, pressure, corev1.ConditionFalse, "KubeletHasNoPressure")
	}
}

func setCondition(node *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) {
	now := metav1.Now()
	condition := corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
	switch i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind }); {
	case i < 0:
		node.Status.Conditions = append(node.Status.Conditions, condition)
	case node.Status.Conditions[i].Status != status:
		node.Status.Conditions[i] = condition
	case now.Sub(node.Status.Conditions[i].LastHeartbeatTime.Time) >= statusReport:
		node.Status.Conditions[i].LastHeartbeatTime = now
	}
}

func (k *kubelet) run(ctx context.Context) {
	defer k.shutDown(ctx)
	nodes, nodesSynced := k.watch(ctx, "nodes", &corev1.Node{}, fields.OneTermEqualSelector("metadata.name", k.hostname()))
	pods, podsSynced := k.watch(ctx, "pods", &corev1.Pod{}, fields.OneTermEqualSelector("spec.nodeName", k.hostname()))
	if !cache.WaitForCacheSync(ctx.Done(), nodesSynced, podsSynced) {
		return
	}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-beat.C:
			err = k.renewLease(ctx)
			k.poke()
		case <-k.wake:
			// Like the real one, it does not register again after its Node was deleted.
			if found := snapshot[*corev1.Node](nodes); len(found) == 1 {
				err = k.sync(ctx, found[0], snapshot[*corev1.Pod](pods))
			}
		}
		if err != nil {
			ctrl.LoggerFrom(ctx).Info("Trying again", "reason", err.Error())
			time.AfterFunc(retryInterval, k.poke)
		}
	}
}

// watch wakes the kubelet whenever a selected object changes.
func (k *kubelet) watch(ctx context.Context, resource string, kind client.Object, selector fields.Selector) (cache.Store, cache.InformerSynced) {
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(k.tenant.clientset.CoreV1().RESTClient(), resource, metav1.NamespaceAll, selector),
		ObjectType:    kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { k.poke() },
			UpdateFunc: func(_, _ any) { k.poke() },
			DeleteFunc: func(any) { k.poke() },
		},
	})
	go informer.RunWithContext(ctx)
	return store, informer.HasSynced
}

// snapshot returns copies, which the caller may change.
func snapshot[T interface{ DeepCopy() T }](store cache.Store) []T {
	var copies []T
	for _, item := range store.List() {
		copies = append(copies, item.(T).DeepCopy())
	}
	return copies
}

func (k *kubelet) sync(ctx context.Context, node *corev1.Node, pods []*corev1.Pod) error {
	var errs []error
	if slices.ContainsFunc(pods, isNodePlugin) {
		errs = append(errs, k.registerPlugin(ctx, node))
	}
	before := node.Status.DeepCopy()
	k.describe(node)

	var inUse []corev1.UniqueVolumeName
	for _, pod := range pods {
		volumes, err := k.syncPod(ctx, node, pod)
		inUse, errs = append(inUse, volumes...), append(errs, err)
	}
	if errors.Join(errs...) != nil {
		inUse = append(inUse, before.VolumesInUse...) // A volume must not be detached because a read failed.
	}
	slices.Sort(inUse)
	node.Status.VolumesInUse = slices.Compact(inUse)

	if !equality.Semantic.DeepEqual(before, &node.Status) {
		errs = append(errs, k.tenant.Client.Status().Update(ctx, node))
	}
	return errors.Join(errs...)
}

func (k *kubelet) renewLease(ctx context.Context) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: k.hostname()}}
	_, err := ctrl.CreateOrUpdate(ctx, k.tenant.Client, lease, func() error {
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity:       new(k.hostname()),
			LeaseDurationSeconds: new(int32(4 * heartbeat.Seconds())),
			RenewTime:            new(metav1.NowMicro()),
		}
		return nil
	})
	return err
}

// shutDown reports the Node as not ready, as kubelet's graceful shutdown does.
func (k *kubelet) shutDown(ctx context.Context) {
	if !errors.Is(context.Cause(ctx), errPowerOff) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeat)
	defer cancel()
	// If this fails the controller manager finds out by the missing heartbeat.
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node := &corev1.Node{}
		if err := k.tenant.Client.Get(ctx, client.ObjectKey{Name: k.hostname()}, node); err != nil {
			return err
		}
		setCondition(node, corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady")
		return k.tenant.Client.Status().Update(ctx, node)
	})
}
