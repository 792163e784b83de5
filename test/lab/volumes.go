package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cdiv1 "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	infrav1 "github.com/capi-berth/berth/api/v1alpha1"
)

// Claim returns a tenant's claim of 1Gi, in the default namespace. An empty class stands for the default.
func Claim(name, class string) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	if class != "" {
		claim.Spec.StorageClassName = &class
	}
	return claim
}

// SharedClaim is a Claim for several nodes at once.
func SharedClaim(name, class string) *corev1.PersistentVolumeClaim {
	claim := Claim(name, class)
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	return claim
}

// AllowSharedFilesystems sets the switch on the cluster's StorageBridge.
func (c *Cluster) AllowSharedFilesystems(ctx context.Context) error {
	return c.patchBridge(ctx, infrav1.StorageBridgeSpec{SharedFilesystems: &infrav1.SharedFilesystems{}})
}

// Pod returns a tenant's Pod that uses the claim of the same name. An empty node leaves the choice to the scheduler.
func Pod(name, node string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "app", Image: "app.invalid/image", VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}}},
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name},
		}}},
	}}
	if node != "" {
		// Not nodeName, which would bypass the scheduler and with it late binding.
		pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node}
	}
	return pod
}

// Snapshot returns a tenant's snapshot of a claim.
func Snapshot(name, claim string) *snapshotv1.VolumeSnapshot {
	snapshot := &snapshotv1.VolumeSnapshot{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name}}
	snapshot.Spec.Source.PersistentVolumeClaimName = &claim
	return snapshot
}

// Volume is a tenant's claim with everything that stands behind it. What does not exist is nil.
type Volume struct {
	Claim *corev1.PersistentVolumeClaim
	PV    *corev1.PersistentVolume
	// Pod is the tenant's Pod of the claim's name.
	Pod *corev1.Pod

	DataVolume *cdiv1.DataVolume
	InfraClaim *corev1.PersistentVolumeClaim
	InfraPV    *corev1.PersistentVolume
	// File holds the volume's bytes, once it has an InfraPV.
	File string
}

// inscriptionLength is how much of a volume's start Inscribe fills.
const inscriptionLength = 64

// Inscribe writes to a volume as its guest would.
func (v Volume) Inscribe(text string) error {
	file, err := os.OpenFile(v.File, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	block := make([]byte, inscriptionLength)
	copy(block, text)
	_, err = file.Write(block)
	return errors.Join(err, file.Close())
}

// Inscription reads what Inscribe wrote.
func (v Volume) Inscription() (string, error) {
	file, err := os.Open(v.File)
	if err != nil {
		return "", err
	}
	defer file.Close()
	block, err := io.ReadAll(io.LimitReader(file, inscriptionLength))
	return strings.TrimRight(string(block), "\x00"), err
}

// AddVolume creates a Claim and its Pod, and waits until the volume is attached. It needs StartDriver.
func (c *Cluster) AddVolume(ctx context.Context, name, class, node string) (Volume, error) {
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return Volume{}, err
	}
	if err := Create(ctx, tenant.Client, Claim(name, class), Pod(name, node)); err != nil {
		return Volume{}, err
	}
	return c.AwaitVolume(ctx, name)
}

// AwaitVolume waits until the Pod of a claim's name runs, which it does once the volume is attached.
func (c *Cluster) AwaitVolume(ctx context.Context, name string) (Volume, error) {
	if err := c.awaitPod(ctx, name, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }); err != nil {
		return Volume{}, err
	}
	return c.Volume(ctx, name)
}

// awaitPod waits until a Pod of the name runs that is the wanted one, and not its predecessor.
func (c *Cluster) awaitPod(ctx context.Context, name string, wanted func(*corev1.Pod) bool) error {
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return err
	}
	return c.lab.Await(ctx, func(ctx context.Context) error {
		pod, err := find[corev1.Pod](ctx, tenant.Client, metav1.NamespaceDefault, name)
		if err != nil || pod != nil && wanted(pod) && pod.Status.Phase == corev1.PodRunning {
			return err
		}
		warnings, err := c.Warnings(ctx, name)
		return errors.Join(err, fmt.Errorf("pod %s does not run: %q", name, warnings))
	})
}

// Warnings returns what the tenant's Events say against the claim and the Pod of a name.
func (c *Cluster) Warnings(ctx context.Context, name string) ([]string, error) {
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return nil, err
	}
	events := &corev1.EventList{}
	err = tenant.Client.List(ctx, events, client.InNamespace(metav1.NamespaceDefault),
		client.MatchingFields{"involvedObject.name": name, "type": corev1.EventTypeWarning})
	var messages []string
	for _, event := range events.Items {
		messages = append(messages, event.InvolvedObject.Kind+": "+event.Message)
	}
	return slices.Compact(messages), err
}

// Volume reads a claim in the tenant's default namespace.
func (c *Cluster) Volume(ctx context.Context, name string) (v Volume, err error) {
	tenant, err := c.Tenant(ctx)
	if err != nil {
		return v, err
	}
	if v.Pod, err = find[corev1.Pod](ctx, tenant.Client, metav1.NamespaceDefault, name); err != nil {
		return v, err
	}
	if v.Claim, err = find[corev1.PersistentVolumeClaim](ctx, tenant.Client, metav1.NamespaceDefault, name); v.Claim == nil || v.Claim.Spec.VolumeName == "" {
		return v, err
	}
	if v.PV, err = find[corev1.PersistentVolume](ctx, tenant.Client, "", v.Claim.Spec.VolumeName); v.PV == nil || v.PV.Spec.CSI == nil {
		return v, err
	}
	handle := v.PV.Spec.CSI.VolumeHandle
	if v.DataVolume, err = find[cdiv1.DataVolume](ctx, c.Infra.Client, c.InfraNamespace, handle); err != nil {
		return v, err
	}
	v.InfraClaim, err = find[corev1.PersistentVolumeClaim](ctx, c.Infra.Client, c.InfraNamespace, handle)
	if v.InfraClaim == nil || v.InfraClaim.Status.Phase != corev1.ClaimBound {
		return v, err
	}
	if v.InfraPV, err = find[corev1.PersistentVolume](ctx, c.Infra.Client, "", v.InfraClaim.Spec.VolumeName); err != nil {
		return v, err
	}
	v.File, err = c.Infra.Platform.VolumeFile(ctx, client.ObjectKeyFromObject(v.InfraClaim))
	return v, err
}
